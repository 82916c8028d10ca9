#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>

#include "base/descriptor.h"
#include "device/label.h"
#include "kvtier/status.h"
#include "pool/removal_log.h"

namespace kvtier {

/// Raises each generation in `into` to that in `from`.
void Merge(Generations& into, const Generations& from);
ClearSum SumOf(const Generations& generations);

/// The private folder that one drive's files are in, locked for this object's lifetime.
class Directory {
 public:
  /// The folder for a tier's path. The path itself may hold other things, and keeps its mode.
  static std::filesystem::path FolderFor(const std::filesystem::path& path);
  /// Whether a folder holds a store in a format that this release may write to.
  static bool HoldsStore(const std::filesystem::path& folder);
  /// Nothing if both copies are lost. It changes no file, and fails for a newer format.
  static Result<std::optional<Generations>> ReadGenerations(const std::filesystem::path& folder);

  /// Creates the folder if need be. Refuses, untouched, one that a newer release wrote.
  static Result<> Prepare(const std::filesystem::path& path);
  /// Prepares it, locks it and reads its generations.
  static Result<Directory> Open(const std::filesystem::path& path);
  /// Only locks an existing folder. Fails with kUnavailable if it is in use.
  static Result<Directory> Lock(const std::filesystem::path& folder);

  Directory(Directory&&) = default;
  Directory& operator=(Directory&&) = delete;
  ~Directory();

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] std::filesystem::path blocks_file() const { return folder_ / "blocks"; }
  [[nodiscard]] std::filesystem::path manifest_file() const { return folder_ / "manifest.sqlite3"; }

  /// As they were last read or saved.
  [[nodiscard]] const Generations& generations() const { return generations_; }
  Result<> Save(const Generations& generations);
  /// From now on, Save() also tells the label of the raw drive that these files are for.
  void ReportTo(std::shared_ptr<Label> label) { label_ = std::move(label); }

 private:
  Directory(std::filesystem::path folder, Descriptor lock)
      : folder_(std::move(folder)), lock_(std::move(lock)) {}
  Result<> Load();

  std::filesystem::path folder_;
  Descriptor lock_;
  Generations generations_;
  std::shared_ptr<Label> label_;
};

}  // namespace kvtier
