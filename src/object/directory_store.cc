#include "object/directory_store.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "object/directory/folders.h"
#include "object/directory/publisher.h"
#include "object/names.h"

namespace kvtier {
namespace {

/// The most that moves between two looks at the deadline.
constexpr uint64_t kStepBytes = 16 * kMiB;
constexpr uint64_t kLargeBytes = 512 * kKiB;
constexpr int kAttempts = 4;
constexpr int kMaxDepth = 8;
/// Ends a walk at its visitor's wish. No system call gives it.
constexpr int kStopped = -1;

std::string LeafOf(std::string_view name) { return std::string(name.substr(name.rfind('/') + 1)); }

/// Nothing is there, or a link or a socket is, or something other than a folder is on the way.
bool MeansAbsent(int error) {
  return error == ENOENT || error == ELOOP || error == ENXIO || error == ENOTDIR;
}

uint64_t ModifiedNs(const struct statx& info) {
  return static_cast<uint64_t>(std::max<int64_t>(info.stx_mtime.tv_sec, 0)) * 1'000'000'000 +
         info.stx_mtime.tv_nsec;
}

Found AsObject(const struct statx& info) {
  if (!S_ISREG(info.stx_mode)) return std::nullopt;
  constexpr uint64_t kSpread = 0x9E3779B97F4A7C15;
  return ObjectInfo{
      .size = info.stx_size,
      .modified_ns = ModifiedNs(info),
      .version = (info.stx_ino * kSpread + info.stx_size) * kSpread + ModifiedNs(info)};
}

SysResult<Found> OrAbsent(SysResult<Found> found) {
  return found || !MeansAbsent(found.error()) ? found : Found();
}

/// Of the filesystems that have direct I/O, NFS does.
bool TakesAnyAlignment(const Descriptor& folder) {
  struct statfs info{};
  return fstatfs(folder.get(), &info) == 0 && info.f_type == NFS_SUPER_MAGIC;
}

/// What one Connect() found. Calls that are under way keep theirs.
struct Connection {
  explicit Connection(Root opened) : root(std::move(opened)) {}

  const Root root;
  const bool nfs = root.mount.IsNfs();
  /// Objects never change, so what an NFS client knows of a file stays true.
  const int trust = nfs ? AT_STATX_DONT_SYNC : AT_STATX_SYNC_AS_STAT;
  Publisher publisher{TakesAnyAlignment(root.folder)};
};

class DirectoryStore final : public ObjectStore {
 public:
  explicit DirectoryStore(RootOpener open_root) : open_root_(std::move(open_root)) {}

  Result<> Connect(Deadline deadline) override {
    auto root = open_root_(deadline);
    // The old one is closed outside the lock, since that can end a mount.
    auto other = root ? std::make_shared<Connection>(std::move(*root)) : nullptr;
    const std::lock_guard lock(mutex_);
    connection_.swap(other);
    KVTIER_TRY(root);
    return {};
  }

  Result<Found> Stat(std::string_view name, Deadline deadline) override {
    return Run<Found>("inspect", name, deadline, [&](Connection& c) {
      return OrAbsent([&]() -> SysResult<Found> {
        const auto folder = EnterFolders(c.root.folder, FolderOf(name), IfMissing::kFail);
        KVTIER_TRY(folder);
        KVTIER_TRY(Refresh(*folder));
        return Inspect(*folder, LeafOf(name).c_str(), c.trust).map(AsObject);
      }());
    });
  }

  Result<Found> Read(std::string_view name, uint64_t offset, std::span<std::byte> into,
                     Deadline deadline) override {
    return Run<Found>("read", name, deadline, [&](Connection& c) {
      return OrAbsent(ReadOnce(c, name, offset, into, deadline));
    });
  }

  Result<bool> Write(std::string_view name, std::span<const std::byte> bytes, IfPresent if_present,
                     Deadline deadline) override {
    return Run<bool>("write", name, deadline, [&](Connection& c) -> SysResult<bool> {
      const auto folder = EnterFolders(c.root.folder, FolderOf(name), IfMissing::kCreate);
      KVTIER_TRY(folder);
      const auto written = c.publisher.Publish(
          *folder, LeafOf(name), if_present,
          [&](const Descriptor& draft) { return Fill(c, draft, bytes, deadline); },
          [&] { return InTime(deadline); });
      ++changes_;
      // Another host took away the folder, the draft or the file in the way.
      if (!written && written.error() == ENOENT) return Errno(ESTALE);
      return written;
    });
  }

  Result<> Delete(std::string_view name, Deadline deadline) override {
    return Run<void>("delete", name, deadline, [&](Connection& c) -> SysResult<> {
      const auto folder = EnterFolders(c.root.folder, FolderOf(name), IfMissing::kFail);
      if (!folder) return MeansAbsent(folder.error()) ? SysResult<>() : Errno(folder.error());
      const std::string leaf = LeafOf(name);
      const auto remove = [&] { return unlinkat(folder->get(), leaf.c_str(), 0) == 0 ? 0 : errno; };
      int error = remove();
      if (error == ENOENT) {
        KVTIER_TRY(Refresh(*folder));
        error = remove();
      }
      ++changes_;
      if (error != 0 && error != ENOENT && error != EISDIR) return Errno(error);
      return {};
    });
  }

  Result<> List(std::string_view folder, const Visitor& visit, Deadline deadline) override {
    if (folder.ends_with('/')) folder.remove_suffix(1);
    return Run<void>("list", folder, deadline, [&](Connection& c) {
      return Walk(
          c, folder, deadline,
          [&](const Descriptor& at, const char* leaf, std::string_view name) -> SysResult<> {
            if (!IsObjectName(leaf)) return {};
            const auto info = Inspect(at, leaf, c.trust);
            KVTIER_TRY(info);
            const Found object = AsObject(*info);
            if (object && !visit(name, *object)) return Errno(kStopped);
            return {};
          });
    });
  }

  Result<> Sync(Deadline deadline) override {
    return Run<void>("sync", "", deadline, [&](Connection& c) -> SysResult<> {
      // An NFS server commits a change to a folder before it answers, and Fill() did the rest.
      const uint64_t changes = changes_;
      if (c.nfs || changes == synced_changes_) return {};
      const auto root = OpenIn(c.root.folder, ".", O_RDONLY | O_DIRECTORY);
      KVTIER_TRY(root);
      if (syncfs(root->get()) != 0) return Errno();
      synced_changes_ = changes;
      return {};
    });
  }

  Result<> Tidy(std::chrono::seconds age, Deadline deadline) override {
    return Run<void>("tidy", "", deadline, [&](Connection& c) -> SysResult<> {
      // Touching the root reads the server's clock, even on a full volume.
      if (utimensat(c.root.folder.get(), ".", nullptr, 0) != 0) return Errno();
      const auto touched = Inspect(c.root.folder, "", AT_STATX_FORCE_SYNC);
      KVTIER_TRY(touched);
      const auto age_ns = static_cast<uint64_t>(std::chrono::nanoseconds(age).count());
      return Walk(c, "", deadline,
                  [&](const Descriptor& at, const char* leaf, std::string_view) -> SysResult<> {
                    if (!Publisher::IsDraft(leaf)) return {};
                    const auto info = Inspect(at, leaf, AT_STATX_FORCE_SYNC);
                    KVTIER_TRY(info);
                    const bool old = ModifiedNs(*info) + age_ns <= ModifiedNs(*touched);
                    if (old && S_ISREG(info->stx_mode) && unlinkat(at.get(), leaf, 0) != 0) {
                      return Errno();
                    }
                    return {};
                  });
    });
  }

  Result<std::optional<VolumeSpace>> Space() override {
    using Answer = std::optional<VolumeSpace>;
    return Run<Answer>("measure", "", Deadline::max(), [](Connection& c) -> SysResult<Answer> {
      struct statvfs info{};
      if (fstatvfs(c.root.folder.get(), &info) != 0) return Errno();
      if (info.f_blocks == 0) return Answer();
      return VolumeSpace{.total_bytes = info.f_blocks * info.f_frsize,
                         .free_bytes = info.f_bavail * info.f_frsize};
    });
  }

  void Cancel() override { cancelled_ = true; }
  [[nodiscard]] bool reads_ranges() const override { return true; }
  [[nodiscard]] uint64_t segment_bytes() const override { return 4 * kMiB; }

  [[nodiscard]] std::string Describe() const override {
    const std::lock_guard lock(mutex_);
    if (!connection_) return "not mounted";
    const Mount& mount = connection_->root.mount;
    const auto transport = mount.Option("proto");
    if (!transport) return mount.type;
    return fmt::format("{}, {}, {}", mount.type, *transport, mount.source);
  }

 private:
  /// Takes an entry that is not a folder: where it is, its leaf, and its name in full.
  using FileVisitor = std::function<SysResult<>(const Descriptor&, const char*, std::string_view)>;

  /// Runs `step`, and again if another host replaced or removed what it was working on.
  template <typename T, typename Step>
  Result<T> Run(std::string_view action, std::string_view name, Deadline deadline, Step step) {
    if (!name.empty() && !IsObjectName(name)) {
      return Fail(ErrorCode::kInvalidArgument, "\"{}\" is not an object's name", name);
    }
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Connection> connection = connection_;
    lock.unlock();
    if (!connection) return Fail(ErrorCode::kUnavailable, "the tier's folder is not mounted");
    int error = ESTALE;
    for (int attempt = 0; attempt < kAttempts && error == ESTALE; ++attempt) {
      const SysResult<T> done = InTime(deadline).and_then([&] { return step(*connection); });
      if (done) return done.map_error([](int) { return Error{}; });
      error = done.error();
      // The client may still reach a deleted folder through what it remembers of the parent.
      if (error == ESTALE) RefreshFolders(connection->root.folder, FolderOf(name));
    }
    return Fail(error == ETIMEDOUT ? ErrorCode::kTimeout : ErrorCode::kIo, "cannot {} {}: {}{}",
                action, (connection->root.path / name).native(), ErrnoText(error),
                error == EACCES || error == EPERM ? AdviseOnAccess(connection->root.folder) : "");
  }

  [[nodiscard]] SysResult<> InTime(Deadline deadline) const {
    if (cancelled_) return Errno(ECANCELED);
    if (Now() >= deadline) return Errno(ETIMEDOUT);
    return {};
  }

  SysResult<Found> ReadOnce(Connection& c, std::string_view name, uint64_t offset,
                            std::span<std::byte> into, Deadline deadline) const {
    const auto folder = EnterFolders(c.root.folder, FolderOf(name), IfMissing::kFail);
    KVTIER_TRY(folder);
    Descriptor file;
    const auto open = [&]() -> SysResult<struct statx> {
      auto opened = OpenIn(*folder, LeafOf(name).c_str(), O_RDONLY);
      KVTIER_TRY(opened);
      file = std::move(*opened);
      return Inspect(file, "", c.trust);
    };
    // Opening asks the server about the file, so only a miss needs to ask about the folder.
    auto info = open();
    if (info ? info->stx_nlink == 0 : info.error() == ENOENT) {
      KVTIER_TRY(Refresh(*folder));
      info = open();
    }
    KVTIER_TRY(info);
    const Found object = AsObject(*info);
    if (!object || offset >= object->size) return object;

    into = into.first(std::min<uint64_t>(into.size(), object->size - offset));
    while (!into.empty()) {
      KVTIER_TRY(InTime(deadline));
      const ssize_t got = TEMP_FAILURE_RETRY(
          pread(file.get(), into.data(), std::min(into.size(), kStepBytes), offset));
      if (got <= 0) {
        const int error = got < 0 ? errno : ESTALE;
        // Clients report the loss of an open file in several ways.
        const auto now = Inspect(file, "", AT_STATX_FORCE_SYNC);
        const bool lost =
            now ? now->stx_nlink == 0 : now.error() == ESTALE || now.error() == ENOENT;
        return Errno(lost ? ESTALE : error);
      }
      into = into.subspan(got);
      offset += got;
    }
    return object;
  }

  SysResult<> Fill(const Connection& c, const Descriptor& draft, std::span<const std::byte> bytes,
                   Deadline deadline) const {
    const bool large = bytes.size() >= kLargeBytes;
    while (!bytes.empty()) {
      KVTIER_TRY(InTime(deadline));
      const ssize_t wrote =
          TEMP_FAILURE_RETRY(write(draft.get(), bytes.data(), std::min(bytes.size(), kStepBytes)));
      if (wrote < 0) return Errno();
      bytes = bytes.subspan(wrote);
    }
    if (c.nfs || !large) return {};  // A direct write to NFS returns once it is committed.
    // The next object then reuses these pages. Filling new ones took longer than the write.
    constexpr unsigned kWriteOut = SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    if (sync_file_range(draft.get(), 0, 0, kWriteOut) != 0 && errno != ENOSYS) return Errno();
    posix_fadvise(draft.get(), 0, 0, POSIX_FADV_DONTNEED);
    return {};
  }

  SysResult<> Walk(Connection& c, std::string_view folder, Deadline deadline,
                   const FileVisitor& visit) const {
    const auto top = EnterFolders(c.root.folder, folder, IfMissing::kFail);
    const auto walked =
        top ? WalkBelow(*top, folder.empty() ? "" : fmt::format("{}/", folder), 0, deadline, visit)
            : Errno(top.error());
    if (walked || walked.error() == kStopped || MeansAbsent(walked.error())) return {};
    return walked;
  }

  SysResult<> WalkBelow(const Descriptor& folder, const std::string& prefix, int depth,
                        Deadline deadline, const FileVisitor& visit) const {
    return ReadFolder(folder, [&](const char* leaf, unsigned char type) -> SysResult<> {
      KVTIER_TRY(InTime(deadline));
      const auto done = [&]() -> SysResult<> {
        if (type != DT_DIR && type != DT_UNKNOWN) return visit(folder, leaf, prefix + leaf);
        if (IsObjectName(leaf) && depth < kMaxDepth) {
          const auto inner = EnterFolder(folder, leaf, IfMissing::kFail);
          if (inner) return WalkBelow(*inner, prefix + leaf + "/", depth + 1, deadline, visit);
          if (inner.error() != ENOTDIR) return Errno(inner.error());
        }
        return visit(folder, leaf, prefix + leaf);
      }();
      // An entry may go while the walk is under way.
      return done || done.error() == ENOENT || done.error() == ESTALE ? SysResult<>() : done;
    });
  }

  const RootOpener open_root_;
  mutable std::mutex mutex_;
  std::shared_ptr<Connection> connection_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<uint64_t> changes_ = 0;
  std::atomic<uint64_t> synced_changes_ = 0;
};

}  // namespace

std::unique_ptr<ObjectStore> MakeDirectoryStore(const TierConfig& tier) {
  return MakeDirectoryStore([tier](Deadline) { return FindSite(tier).and_then(OpenRoot); });
}

std::unique_ptr<ObjectStore> MakeDirectoryStore(RootOpener open_root) {
  return std::make_unique<DirectoryStore>(std::move(open_root));
}

}  // namespace kvtier
