#include "host/missed_removals.h"

#include <fcntl.h>

#include <sstream>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/filesystem.h"
#include "pool/pool.h"

namespace kvtier {
namespace {

constexpr uint64_t kMaxNoteBytes = 16 * kMiB;

/// A folder's notes for itself have a fixed name, so that they hold wherever it is mounted.
std::filesystem::path NotesFile(const std::filesystem::path& keeper,
                                const std::filesystem::path& absent) {
  return keeper /
         (keeper == absent ? "missed" : fmt::format("missed-{:016x}", Hash64(absent.native())));
}

void Parse(const std::string& notes, MissedRemovals& missed) {
  std::istringstream lines(notes);
  std::istringstream in;
  in.imbue(std::locale::classic());
  for (std::string line; std::getline(lines, line);) {
    in.clear();
    in.str(line);
    std::string verb;
    std::string end;
    uint64_t id = 0;
    Digest value;
    // The full stop tells a whole line from one that a crash cut short.
    if (!(in >> verb >> std::hex >> id >> value.low >> value.high >> end) || end != ".") continue;
    if (verb == "clear") Merge(missed.cleared, {{id, value.low}});
    if (verb == "remove") missed.removed.emplace_back(id, value);
  }
}

}  // namespace

std::string ClearNote(ScopeStamp stamp) {
  return fmt::format("\nclear {:x} {:x} 0 .", stamp.id, stamp.generation);
}

std::string RemoveNotes(ScopeStamp stamp, std::span<const Digest> digests) {
  std::string notes;
  const Digest salt = stamp.Salt();
  for (const Digest& digest : digests) {
    const Digest plain = digest ^ salt;
    notes += fmt::format("\nremove {:x} {:x} {:x} .", stamp.id, plain.low, plain.high);
  }
  return notes;
}

Result<> AppendNotes(const std::filesystem::path& keeper, const std::filesystem::path& absent,
                     const std::string& notes) {
  const std::filesystem::path file = NotesFile(keeper, absent);
  KVTIER_TRY(WriteFileDurably(file, notes, O_APPEND | O_NOFOLLOW));
  std::error_code error;
  if (file_size(file, error) <= kMaxNoteBytes || error) return {};
  // Too many to keep one by one: the namespaces that they were removed from will be cleared.
  MissedRemovals missed;
  KVTIER_TRY(ReadNotes(keeper, absent, missed));
  const uint64_t now = WallNanoseconds();
  for (const auto& [id, digest] : missed.removed) Merge(missed.cleared, {{id, now}});
  std::string clears;
  for (const auto& [id, generation] : missed.cleared) clears += ClearNote({id, generation});
  return ReplaceFileDurably(file, clears);
}

Result<> ReadNotes(const std::filesystem::path& keeper, const std::filesystem::path& absent,
                   MissedRemovals& missed) {
  const std::filesystem::path file = NotesFile(keeper, absent);
  const auto notes = ReadFileIfAny(file);
  KVTIER_TRY(notes);
  if (notes->empty()) return {};
  Parse(*notes, missed);
  missed.files.emplace_back(file, notes->size());
  return {};
}

void DiscardNotes(const MissedRemovals& missed) {
  for (const auto& [file, size] : missed.files) {
    std::error_code error;
    // Notes that stay, or come back after a power cut, only remove their blocks once more.
    if (file_size(file, error) == size && remove(file, error))
      (void)SyncDirectory(file.parent_path());
  }
}

Result<> ApplyMissed(const MissedRemovals& missed, std::span<const std::shared_ptr<Tier>> tiers,
                     Pool& pool) {
  if (!missed.removed.empty()) {
    const Deadline deadline = Now() + Seconds(pool.timeouts().flush_s);
    for (const auto& tier : tiers) {
      if (tier->AwaitRecovery(deadline)) continue;
      return Fail(ErrorCode::kTimeout, "a manifest with removals to apply did not load in time");
    }
    std::vector<Digest> digests;
    digests.reserve(missed.removed.size());
    for (const auto& [id, plain] : missed.removed) {
      digests.push_back(plain ^ ScopeStamp{id, pool.log().Generation(id)}.Salt());
    }
    std::vector<uint8_t> found(digests.size());
    const Removals::Removal removal(pool.stack().removals(), digests);
    KVTIER_TRY(pool.stack().Remove(tiers, digests, found, deadline));
    for (const auto& tier : tiers) KVTIER_TRY(tier->Sync(SyncScope::kEverything, deadline));
  }
  DiscardNotes(missed);
  return {};
}

}  // namespace kvtier
