#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "base/descriptor.h"
#include "block/identity.h"
#include "kvtier/status.h"
#include "tier/location.h"

struct sqlite3;
struct sqlite3_stmt;

namespace kvtier {

struct ManifestRow {
  Digest digest;
  Digest parent;
  ScopeStamp stamp;
  uint64_t write_id = 0;
  uint64_t size = 0;
  Location location;
};

struct ManifestChanges {
  std::vector<uint64_t> erased;  ///< By sequence.
  std::vector<ManifestRow> added;

  [[nodiscard]] bool empty() const { return erased.empty() && added.empty(); }
};

/// The list of one volume's blocks, in SQLite. It is only a hint: a read checks the record itself.
/// Not thread-safe. The caller must hold the directory's lock.
class Manifest {
 public:
  /// Starts a new one if the file is missing or is no manifest.
  static Result<std::unique_ptr<Manifest>> Open(const std::filesystem::path& path);
  /// For ReadMore() alone. It changes no file.
  static Result<std::unique_ptr<Manifest>> OpenToRead(const std::filesystem::path& path);

  /// The next rows, newest first; none at the end. It leaves out whatever is damaged.
  std::vector<ManifestRow> ReadMore();
  /// Applies all of the changes or none. If `durable`, syncs them and all before them.
  Result<> Apply(const ManifestChanges& changes, bool durable);
  /// The marks of a drive's Label for which it is current. Each durable Apply() stores them.
  void SetMarks(std::array<uint64_t, 2> marks) { marks_ = marks; }
  /// Whether it is one of those that are stored.
  [[nodiscard]] bool HasMark(uint64_t mark) const;
  /// Replaces the file with an empty one.
  Result<> Reset();

  /// Whether it needs a Reset() and every row again.
  [[nodiscard]] bool damaged() const { return damaged_; }
  [[nodiscard]] std::filesystem::path folder() const { return path_.parent_path(); }

 private:
  struct Close {
    void operator()(sqlite3* database) const;
    void operator()(sqlite3_stmt* statement) const;
  };
  using Statement = std::unique_ptr<sqlite3_stmt, Close>;

  explicit Manifest(std::filesystem::path path) : path_(std::move(path)) {}
  Result<> Connect();
  void FetchAhead();
  Result<> Check(int code);
  Result<> Execute(const char* sql);
  Result<> Prepare(const char* sql, Statement& statement);
  Result<> Step(const Statement& statement);
  Result<> Write(const ManifestChanges& changes);

  const std::filesystem::path path_;
  Descriptor file_;
  off_t unfetched_bytes_ = 0;
  std::unique_ptr<sqlite3, Close> database_;
  Statement select_;
  Statement insert_;
  Statement erase_;
  std::array<uint64_t, 2> marks_{};
  int64_t read_below_ = INT64_MAX;
  bool damaged_ = false;
};

}  // namespace kvtier
