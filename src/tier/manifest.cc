#include "tier/manifest.h"

#include <fcntl.h>
#include <pthread.h>
#include <sqlite3.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/filesystem.h"
#include "base/log.h"
#include "tier/disk_format.h"

namespace kvtier {
namespace {

constexpr size_t kRowsPerRead = 2048;
constexpr const char* kSelectRows =
    "SELECT sequence, row FROM blocks WHERE sequence < ? ORDER BY 1 DESC";

// SQLite's allocator has process-wide mutexes. A fork while one of our threads held one would hang
// the child's first use of SQLite, ours or the engine's. They are listed in the order they nest.
constexpr std::array kAllocatorMutexes = {SQLITE_MUTEX_STATIC_LRU, SQLITE_MUTEX_STATIC_PMEM,
                                          SQLITE_MUTEX_STATIC_MEM};

void LockAllocator() {
  for (const int id : kAllocatorMutexes) sqlite3_mutex_enter(sqlite3_mutex_alloc(id));
}

void UnlockAllocator() {
  for (const int id : kAllocatorMutexes) sqlite3_mutex_leave(sqlite3_mutex_alloc(id));
}

}  // namespace

void Manifest::Close::operator()(sqlite3* database) const { sqlite3_close_v2(database); }
void Manifest::Close::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

Result<std::unique_ptr<Manifest>> Manifest::Open(const std::filesystem::path& path) {
  static std::once_flag once;
  std::call_once(once, pthread_atfork, LockAllocator, UnlockAllocator, UnlockAllocator);
  std::unique_ptr<Manifest> manifest(new Manifest(path));
  if (const auto connected = manifest->Connect(); !connected) {
    if (!manifest->damaged_) return tl::unexpected(connected.error());
    Warn("{}; the blocks that it listed are lost", connected.error().message);
    KVTIER_TRY(manifest->Reset());
  }
  return manifest;
}

Result<std::unique_ptr<Manifest>> Manifest::OpenToRead(const std::filesystem::path& path) {
  std::unique_ptr<Manifest> manifest(new Manifest(path));
  auto file = Descriptor::Open(path, O_RDONLY | O_NOFOLLOW);
  KVTIER_TRY(file);
  manifest->file_ = *std::move(file);
  manifest->unfetched_bytes_ = lseek(manifest->file_.get(), 0, SEEK_END);
  // SQLite makes a log unless the file is immutable, and then ignores one that is there.
  const bool has_log = access((path.native() + "-wal").c_str(), F_OK) == 0;
  // It also deletes the log of an empty file.
  if (manifest->unfetched_bytes_ == 0) return Fail(ErrorCode::kIo, "{} is empty", path.native());
  const std::string uri =
      fmt::format("file:{}?immutable={:d}", manifest->file_.path().native(), !has_log);
  sqlite3* database = nullptr;
  const int opened =
      sqlite3_open_v2(uri.c_str(), &database, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, "unix-none");
  manifest->database_.reset(database);
  KVTIER_TRY(manifest->Check(opened));
  sqlite3_db_config(database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  KVTIER_TRY(manifest->Execute("PRAGMA locking_mode = EXCLUSIVE; PRAGMA cell_size_check = ON"));
  KVTIER_TRY(manifest->Prepare(kSelectRows, manifest->select_));
  return manifest;
}

Result<> Manifest::Connect() {
  // SQLite would create the file readable by all, and gives its log the same mode.
  auto file = Descriptor::Open(path_, O_RDWR | O_CREAT | O_NOFOLLOW);
  KVTIER_TRY(file);
  file_ = *std::move(file);
  unfetched_bytes_ = lseek(file_.get(), 0, SEEK_END);
  FetchAhead();
  // The directory's lock makes SQLite's own needless, and with it the shared-memory file.
  sqlite3* database = nullptr;
  const int opened = sqlite3_open_v2(path_.c_str(), &database,
                                     SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, "unix-none");
  database_.reset(database);
  KVTIER_TRY(Check(opened));
  KVTIER_TRY(Execute(
      "PRAGMA page_size = 16384;"
      "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
      "PRAGMA wal_autocheckpoint = 200; PRAGMA journal_size_limit = 4194304; PRAGMA cache_size = "
      "-512; PRAGMA secure_delete = OFF;"
      "PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON;"
      "CREATE TABLE IF NOT EXISTS blocks (sequence INTEGER PRIMARY KEY, row BLOB)"));
  KVTIER_TRY(Prepare(kSelectRows, select_));
  KVTIER_TRY(Prepare("INSERT OR REPLACE INTO blocks VALUES (?, ?)", insert_));
  KVTIER_TRY(Prepare("DELETE FROM blocks WHERE sequence BETWEEN ? AND ?", erase_));
  return SyncDirectory(path_.parent_path());
}

Result<> Manifest::Reset() {
  select_ = nullptr;
  insert_ = nullptr;
  erase_ = nullptr;
  database_ = nullptr;
  for (const char* suffix : {"", "-wal", "-journal"}) {
    const std::string file = path_.native() + suffix;
    if (unlink(file.c_str()) != 0 && errno != ENOENT) return FailErrno("remove", file);
  }
  Result<> connected = Connect();
  damaged_ = !connected;
  return connected;
}

// Rows are read from the end of the file, a page at a time, which the kernel does not foresee.
void Manifest::FetchAhead() {
  constexpr off_t kStepBytes = 128 * kKiB;  // The kernel may ignore the rest of a longer hint.
  for (int step = 0; step < 16 && unfetched_bytes_ > 0; ++step) {
    unfetched_bytes_ -= std::min(unfetched_bytes_, kStepBytes);
    posix_fadvise(file_.get(), unfetched_bytes_, kStepBytes, POSIX_FADV_WILLNEED);
  }
}

std::vector<ManifestRow> Manifest::ReadMore() {
  FetchAhead();
  std::vector<ManifestRow> rows;
  rows.reserve(kRowsPerRead);
  sqlite3_stmt* select = select_.get();
  sqlite3_bind_int64(select, 1, read_below_);
  int code = SQLITE_ROW;
  while (rows.size() < kRowsPerRead && (code = sqlite3_step(select)) == SQLITE_ROW) {
    const int64_t sequence = sqlite3_column_int64(select, 0);
    const auto* blob = static_cast<const std::byte*>(sqlite3_column_blob(select, 1));
    auto row = DecodeRow({blob, static_cast<size_t>(sqlite3_column_bytes(select, 1))});
    if (row && sequence < read_below_ && std::cmp_equal(row->location.sequence, sequence)) {
      read_below_ = sequence;
      rows.push_back(*std::move(row));
    } else {
      damaged_ = true;
    }
  }
  if (code != SQLITE_ROW) read_below_ = INT64_MIN;
  // Rows that cannot be read now must not turn up later, when their space has been reused.
  if (!Check(code)) damaged_ = true;
  sqlite3_reset(select);
  return rows;
}

Result<> Manifest::Apply(const ManifestChanges& changes, bool durable) {
  // A commit syncs the log only if it writes to it, which setting the version always does.
  Result<> applied = Execute(durable ? "PRAGMA synchronous = FULL; BEGIN; PRAGMA user_version = 1"
                                     : "PRAGMA synchronous = NORMAL; BEGIN");
  if (applied) applied = Write(changes);
  if (applied && durable && marks_[1] != 0) {
    applied = Execute(fmt::format("CREATE TABLE IF NOT EXISTS marks (mark INTEGER);"
                                  "DELETE FROM marks; INSERT INTO marks VALUES ({}), ({})",
                                  marks_[0], marks_[1])
                          .c_str());
  }
  if (applied) applied = Execute("COMMIT");
  if (!applied) sqlite3_exec(database_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
  return applied;
}

bool Manifest::HasMark(uint64_t mark) const {
  sqlite3_stmt* prepared = nullptr;
  sqlite3_prepare_v2(database_.get(), "SELECT 1 FROM marks WHERE mark = ?", -1, &prepared, nullptr);
  const Statement select(prepared);
  return select && mark != 0 &&
         sqlite3_bind_int64(prepared, 1, static_cast<int64_t>(mark)) == SQLITE_OK &&
         sqlite3_step(prepared) == SQLITE_ROW;
}

Result<> Manifest::Write(const ManifestChanges& changes) {
  // A chain is evicted together, so its rows go in one statement.
  std::vector<uint64_t> erased = changes.erased;
  std::ranges::sort(erased);
  for (size_t first = 0, last = 0; first < erased.size(); first = ++last) {
    while (last + 1 < erased.size() && erased[last + 1] == erased[last] + 1) ++last;
    sqlite3_bind_int64(erase_.get(), 1, static_cast<int64_t>(erased[first]));
    sqlite3_bind_int64(erase_.get(), 2, static_cast<int64_t>(erased[last]));
    KVTIER_TRY(Step(erase_));
  }
  std::vector<std::byte> blob;
  for (const ManifestRow& row : changes.added) {
    EncodeRow(row, blob);
    sqlite3_bind_int64(insert_.get(), 1, static_cast<int64_t>(row.location.sequence));
    sqlite3_bind_blob64(insert_.get(), 2, blob.data(), blob.size(), SQLITE_STATIC);
    KVTIER_TRY(Step(insert_));
  }
  return {};
}

Result<> Manifest::Check(int code) {
  if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) return {};
  // The statements are fixed, so these can only mean that the file is not what was written.
  for (const int damage : {SQLITE_CORRUPT, SQLITE_NOTADB, SQLITE_ERROR, SQLITE_CONSTRAINT,
                           SQLITE_READONLY, SQLITE_MISMATCH, SQLITE_TOOBIG}) {
    damaged_ |= code == damage;
  }
  return Fail(ErrorCode::kIo, "manifest {}: {}", path_.native(), sqlite3_errmsg(database_.get()));
}

Result<> Manifest::Execute(const char* sql) {
  return Check(sqlite3_exec(database_.get(), sql, nullptr, nullptr, nullptr));
}

Result<> Manifest::Prepare(const char* sql, Statement& statement) {
  sqlite3_stmt* prepared = nullptr;
  const int code = sqlite3_prepare_v2(database_.get(), sql, -1, &prepared, nullptr);
  statement.reset(prepared);
  return Check(code);
}

Result<> Manifest::Step(const Statement& statement) {
  Result<> stepped = Check(sqlite3_step(statement.get()));
  sqlite3_reset(statement.get());
  return stepped;
}

}  // namespace kvtier
