#include "tier/tombstones.h"

#include <fcntl.h>
#include <unistd.h>

#include <string>

#include "base/bytes.h"
#include "base/error.h"
#include "base/filesystem.h"
#include "block/record.h"

namespace kvtier {
namespace {

constexpr size_t kTombstoneBytes = sizeof(Tombstone) + sizeof(uint64_t);
constexpr size_t kMaxTombstones = 16 * kMiB / kTombstoneBytes;

std::string EncodeTombstones(std::span<const Tombstone> tombstones) {
  std::string text(tombstones.size() * kTombstoneBytes, '\0');
  for (size_t i = 0; i < tombstones.size(); ++i) {
    const auto bytes =
        std::as_writable_bytes(std::span(text)).subspan(i * kTombstoneBytes, kTombstoneBytes);
    Emit(bytes.data(), tombstones[i]);
    SealWithCrc(bytes);
  }
  return text;
}

}  // namespace

std::optional<std::vector<Tombstone>> ReadTombstones(const std::filesystem::path& folder) {
  const std::string text = ReadFile(folder / kTombstonesFile).value_or("");
  if (text.empty() || text.size() % kTombstoneBytes != 0) return std::nullopt;
  std::vector<Tombstone> all;
  for (size_t at = 0; at < text.size(); at += kTombstoneBytes) {
    const auto bytes = std::as_bytes(std::span(text)).subspan(at, kTombstoneBytes);
    if (!HasValidCrc(bytes)) return std::nullopt;
    all.push_back(Load<Tombstone>(bytes.data()));
  }
  if (all.front().kind != Tombstone::Kind::kStart) return std::nullopt;
  return all;
}

void Tombstones::Add(std::span<const Digest> digests) {
  const std::scoped_lock lock(mutex_);
  // Past the limit the list starts again, which covers the rest too.
  for (size_t i = 0; i < digests.size() && added_.size() <= kMaxTombstones; ++i)
    added_.push_back({Tombstone::Kind::kBlock, digests[i].low, digests[i].high});
}

void Tombstones::AddScope(uint64_t scope_id) {
  const std::scoped_lock lock(mutex_);
  if (added_.size() <= kMaxTombstones) added_.push_back({Tombstone::Kind::kScope, 0, scope_id});
}

void Tombstones::AddLabelMark(uint64_t mark) {
  const std::scoped_lock lock(mutex_);
  if (added_.size() <= kMaxTombstones) added_.push_back({Tombstone::Kind::kLabel, mark});
}

Result<> Tombstones::Save(uint64_t run_start, uint64_t next) {
  std::unique_lock lock(mutex_);
  std::vector<Tombstone> added = std::exchange(added_, {});
  lock.unlock();
  const bool any = !added.empty();
  if (Write(std::move(added), run_start, next)) return {};
  saved_ = 0;
  broken_ |= any;
  if (!broken_) return {};
  const std::filesystem::path file = folder_ / kTombstonesFile;
  if (unlink(file.c_str()) == 0) return SyncDirectory(folder_);
  return errno == ENOENT ? Result<>() : FailErrno("delete", file.native());
}

Result<> Tombstones::Write(std::vector<Tombstone> added, uint64_t run_start, uint64_t next) {
  const std::filesystem::path file = folder_ / kTombstonesFile;
  if (!saved_) saved_ = ReadTombstones(folder_).value_or(std::vector<Tombstone>()).size();
  for (Tombstone& tombstone : added) {
    if (tombstone.kind == Tombstone::Kind::kScope) tombstone.first = next;
  }
  if (!added.empty()) added.insert(added.begin(), {Tombstone::Kind::kMark, next});
  const bool forgets = broken_ || *saved_ + added.size() > kMaxTombstones;
  if (forgets || *saved_ == 0) {
    if (added.size() > kMaxTombstones) added.clear();
    added.insert(added.begin(), {Tombstone::Kind::kStart, forgets ? next : run_start});
    KVTIER_TRY(ReplaceFileDurably(file, EncodeTombstones(added)));
    saved_ = 0;
    broken_ = false;
  } else if (!added.empty()) {
    KVTIER_TRY(WriteFileDurably(file, EncodeTombstones(added), O_APPEND | O_NOFOLLOW));
  }
  *saved_ += added.size();
  return {};
}

}  // namespace kvtier
