#include "host/directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "base/filesystem.h"
#include "base/log.h"
#include "block/crc_copy.h"
#include "block/record.h"
#include "tier/tombstones.h"

namespace kvtier {
namespace {

/// Two copies, since losing the generations costs every block.
constexpr std::array kGenerationFiles = {"generations", "generations.copy"};
constexpr std::string_view kFormatWord = "kvtier-format";

std::string SumLine(std::string_view text) {
  return fmt::format("sum {:016x}\n", Crc64(0, std::as_bytes(std::span(text))));
}

std::string Encode(const Generations& generations) {
  std::string text = fmt::format("{} {}\n", kFormatWord, kFormatVersion);
  for (const auto& [id, generation] : generations) {
    text += fmt::format("{:016x} {:016x}\n", id, generation);
  }
  return text + SumLine(text);
}

struct Decoded {
  uint64_t version = 0;
  bool intact = false;
  Generations generations;
};

Decoded Decode(const std::string& text) {
  std::istringstream in(text);
  in.imbue(std::locale::classic());
  Decoded decoded;
  if (std::string word; !(in >> word >> decoded.version) || word != kFormatWord) return {};
  for (uint64_t id = 0, generation = 0; in >> std::hex >> id >> generation;) {
    decoded.generations[id] = generation;
  }
  const size_t body = std::min(text.rfind("sum "), text.size());
  decoded.intact = text.substr(body) == SumLine(text.substr(0, body));
  return decoded;
}

/// The intact copies of the generations. Fails for a newer format, and if there may be a copy that
/// cannot be read just now.
Result<std::vector<Generations>> ReadCopies(const std::filesystem::path& folder) {
  std::vector<Generations> copies;
  Result<> doubt;
  for (const char* name : kGenerationFiles) {
    const auto text = ReadFileIfAny(folder / name);
    if (!text) doubt = tl::unexpected(text.error());
    Decoded copy = Decode(text.value_or(""));
    if (copy.version > kFormatVersion) {
      doubt = Fail(ErrorCode::kIo,
                   "{} is in format {}, and this release reads format {}; upgrade kvtier or "
                   "choose another path",
                   folder.native(), copy.version, kFormatVersion);
      if (copy.intact) KVTIER_TRY(doubt);
    }
    if (copy.intact) copies.push_back(std::move(copy.generations));
  }
  if (copies.empty()) KVTIER_TRY(doubt);
  return copies;
}

}  // namespace

void Merge(Generations& into, const Generations& from) {
  for (const auto& [id, generation] : from) into[id] = std::max(into[id], generation);
}

ClearSum SumOf(const Generations& generations) {
  ClearSum sum;
  for (const auto& [id, generation] : generations) {
    sum.second += generation;
    sum.first += sum.second < generation ? 1 : 0;
  }
  return sum;
}

std::filesystem::path Directory::FolderFor(const std::filesystem::path& path) {
  return path / "kvtier-store";
}

bool Directory::HoldsStore(const std::filesystem::path& folder) {
  std::error_code error;
  return (exists(folder / "blocks", error) || exists(folder / "manifest.sqlite3", error)) &&
         ReadCopies(folder);
}

Result<std::optional<Generations>> Directory::ReadGenerations(const std::filesystem::path& folder) {
  const auto copies = ReadCopies(folder);
  KVTIER_TRY(copies);
  if (copies->empty()) return std::nullopt;
  Generations merged;
  for (const Generations& copy : *copies) Merge(merged, copy);
  return merged;
}

Result<> Directory::Prepare(const std::filesystem::path& path) {
  const std::filesystem::path folder = FolderFor(path);
  if (IsOnNetworkFilesystem(folder)) {
    return Fail(ErrorCode::kIo, "{} is on a network filesystem; this tier type needs a local one",
                path.native());
  }
  KVTIER_TRY(ReadCopies(folder));
  return MakePrivateDirectory(folder);
}

Result<Directory> Directory::Open(const std::filesystem::path& path) {
  KVTIER_TRY(Prepare(path));
  auto directory = Lock(FolderFor(path));
  if (directory) KVTIER_TRY(directory->Load());
  return directory;
}

Result<Directory> Directory::Lock(const std::filesystem::path& folder) {
  auto lock = Descriptor::Open(folder / "lock", O_RDWR | O_CREAT | O_NOFOLLOW);
  KVTIER_TRY(lock);
  // Another process may hold it only to leave a note.
  const Deadline patience = Now() + std::chrono::milliseconds(50);
  for (Backoff backoff; flock(lock->get(), LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK) return FailErrno("lock", folder.native());
    if (backoff.Wait(patience)) continue;
    return Fail(ErrorCode::kUnavailable, "{} is locked by a store that does not share it",
                folder.parent_path().native());
  }
  return Directory(folder, *std::move(lock));
}

Directory::~Directory() {
  // A child that was forked a moment ago may not have closed its copy of the descriptor yet.
  if (lock_) flock(lock_.get(), LOCK_UN);
}

Result<> Directory::Load() {
  const auto read = ReadCopies(folder_);
  KVTIER_TRY(read);
  const std::vector<Generations>& copies = *read;
  for (const Generations& copy : copies) Merge(generations_, copy);
  if (std::cmp_equal(std::ranges::count(copies, generations_), kGenerationFiles.size())) return {};
  if (copies.empty()) unlink((folder_ / kTombstonesFile).c_str());
  // Without the generations, nothing tells which of the listed blocks were cleared.
  if (copies.empty() && unlink(manifest_file().c_str()) == 0) {
    Warn("{} has lost its generations, and starts empty", folder_.native());
  }
  return Save(generations_);
}

Result<> Directory::Save(const Generations& generations) {
  const std::string text = Encode(generations);
  for (const char* name : kGenerationFiles) KVTIER_TRY(ReplaceFileDurably(folder_ / name, text));
  if (label_) KVTIER_TRY(label_->Update(std::nullopt, SumOf(generations)));
  generations_ = generations;
  return {};
}

}  // namespace kvtier
