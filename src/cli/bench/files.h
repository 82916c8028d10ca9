#pragma once

#include <filesystem>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/bench/driver.h"

namespace kvtier::bench {

using Paths = std::vector<std::filesystem::path>;

/// An open file whose errors name it.
class File {
 public:
  static Result<File> Open(const std::filesystem::path& path, int flags);

  File(File&& other) noexcept : path_(std::move(other.path_)), fd_(std::exchange(other.fd_, -1)) {}
  ~File();

  /// Reads (kGet) or writes (kPut) pieces that follow each other in the file, in full.
  Result<> Transfer(Op op, std::span<const Piece> pieces) const;
  Result<> Sync() const;
  /// Syncs the whole filesystem that holds the file.
  Result<> SyncFilesystem() const;
  /// Drops the file's clean pages from the page cache.
  Result<> DropCache() const;

 private:
  File(std::string path, int fd) : path_(std::move(path)), fd_(fd) {}

  std::string path_;
  int fd_;
};

/// A new private folder in each of several places, removed with their contents on destruction.
class TempFolders {
 public:
  static Result<TempFolders> Make(const Paths& parents, std::string_view prefix);

  TempFolders(TempFolders&&) noexcept = default;
  ~TempFolders();

  [[nodiscard]] const Paths& paths() const { return paths_; }
  /// Writes out everything that is pending on their filesystems.
  Result<> Sync() const;
  /// Drops every file below them from the page cache.
  Result<> DropCache() const;
  /// O_DIRECT if all their filesystems take it, else 0.
  [[nodiscard]] int DirectFlag() const;

 private:
  TempFolders() = default;

  Paths paths_;
};

}  // namespace kvtier::bench
