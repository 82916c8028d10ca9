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

#include "base/error.h"
#include "base/filesystem.h"
#include "base/log.h"
#include "block/crc_copy.h"
#include "block/record.h"

namespace kvtier {
namespace {

/// Two copies, since losing the generations costs every block.
constexpr std::array kGenerationFiles = {"generations", "generations.copy"};
constexpr std::string_view kFormatWord = "kvtier-format";

std::string Encode(const Generations& generations) {
  std::string text = fmt::format("{} {}\n", kFormatWord, kFormatVersion);
  for (const auto& [id, generation] : generations) {
    text += fmt::format("{:016x} {:016x}\n", id, generation);
  }
  return text + fmt::format("sum {:016x}\n", Crc64(0, std::as_bytes(std::span(text))));
}

struct Decoded {
  uint64_t version = 0;
  std::optional<Generations> generations;  ///< Unset if the file is missing or damaged.
};

Decoded Decode(const std::filesystem::path& file) {
  const std::string text = ReadFile(file).value_or("");
  std::istringstream in(text);
  in.imbue(std::locale::classic());
  Decoded decoded;
  if (std::string word; !(in >> word >> decoded.version) || word != kFormatWord) return {};
  Generations generations;
  for (uint64_t id = 0, generation = 0; in >> std::hex >> id >> generation;) {
    generations[id] = generation;
  }
  if (Encode(generations) == text) decoded.generations = std::move(generations);
  return decoded;
}

Result<> CheckFormat(const std::filesystem::path& folder) {
  for (const char* name : kGenerationFiles) {
    if (const uint64_t version = Decode(folder / name).version; version > kFormatVersion) {
      return Fail(ErrorCode::kIo,
                  "{} is in format {}, and this release reads format {}; upgrade kvtier or "
                  "choose another path",
                  folder.native(), version, kFormatVersion);
    }
  }
  return {};
}

}  // namespace

void Merge(Generations& into, const Generations& from) {
  for (const auto& [id, generation] : from) into[id] = std::max(into[id], generation);
}

std::filesystem::path Directory::FolderFor(const std::filesystem::path& path) {
  return path / "kvtier-store";
}

bool Directory::HoldsStore(const std::filesystem::path& folder) {
  std::error_code error;
  return exists(folder / "blocks", error) && CheckFormat(folder);
}

Result<Directory> Directory::Open(const std::filesystem::path& path) {
  const std::filesystem::path folder = FolderFor(path);
  if (IsOnNetworkFilesystem(folder)) {
    return Fail(ErrorCode::kIo, "{} is on a network filesystem; this tier type needs a local one",
                path.native());
  }
  KVTIER_TRY(CheckFormat(folder));
  KVTIER_TRY(MakePrivateDirectory(folder));
  auto lock = Descriptor::Open(folder / "lock", O_RDWR | O_CREAT | O_NOFOLLOW);
  KVTIER_TRY(lock);
  if (flock(lock->get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return FailErrno("lock", folder.native());
    return Fail(ErrorCode::kIo,
                "{} is locked by another process, or by a store with other settings in this one",
                path.native());
  }
  Directory directory(folder, *std::move(lock));
  KVTIER_TRY(CheckFormat(folder));
  KVTIER_TRY(directory.Load());
  return directory;
}

Directory::~Directory() {
  // A child that was forked a moment ago may not have closed its copy of the descriptor yet.
  if (lock_) flock(lock_.get(), LOCK_UN);
}

Result<> Directory::Load() {
  std::vector<Generations> copies;
  for (const char* name : kGenerationFiles) {
    if (auto copy = Decode(folder_ / name).generations) {
      Merge(generations_, *copy);
      copies.push_back(*std::move(copy));
    }
  }
  if (std::cmp_equal(std::ranges::count(copies, generations_), kGenerationFiles.size())) return {};
  // Without the generations, nothing tells which of the listed blocks were cleared.
  if (copies.empty() && unlink(manifest_file().c_str()) == 0) {
    Warn("{} has lost its generations, and starts empty", folder_.native());
  }
  return Save(generations_);
}

Result<> Directory::Save(const Generations& generations) {
  const std::string text = Encode(generations);
  for (const char* name : kGenerationFiles) KVTIER_TRY(ReplaceFileDurably(folder_ / name, text));
  generations_ = generations;
  return {};
}

}  // namespace kvtier
