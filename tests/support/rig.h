#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/mapping.h"
#include "host/open_pool.h"
#include "pool/session.h"
#include "support/faulty_device.h"
#include "support/faulty_store.h"

namespace kvtier {

using Names = std::vector<std::string>;

/// "a0", "a1" and so on.
Names Chain(std::string_view prefix, size_t count, size_t first = 0);
/// Bytes that depend on all three arguments.
std::string Payload(std::string_view key, size_t size, uint64_t version = 0);

TierConfig MemoryTier(uint64_t capacity_bytes);
TierConfig DiskTier(std::vector<std::filesystem::path> paths, uint64_t capacity_bytes);

std::string ReadAll(const std::filesystem::path& file);
void WriteAll(const std::filesystem::path& file, std::string_view contents);
/// Waits for a background thread to make something true. False after a generous time.
bool Eventually(const std::function<bool()>& condition);

inline auto AllAre(Status status) {
  return testing::AllOf(testing::Not(testing::IsEmpty()), testing::Each(status));
}
void PrintTo(Status status, std::ostream* out);

/// A pool in a folder of its own, on real files behind devices that a test can break.
/// Every read through it that says kOk is checked against what was put.
class Rig : public testing::Test {
 public:
  Rig();
  ~Rig() override;

 protected:
  void Open(std::vector<TierConfig> tiers);
  /// Opens `config_`. What was open is dropped first, without a flush.
  void Open();
  Result<> TryOpen();
  void Reopen();
  /// Makes later calls, until the next Open(), those of another tenant or namespace.
  void As(std::string tenant, std::string name_space = "test");

  Statuses Put(const Names& keys, size_t size, const Lineage& lineage = {}, uint64_t version = 0);
  Statuses Get(const Names& keys, size_t size, uint64_t version = 0);
  size_t Hits(const Names& keys, size_t size);
  size_t Lookup(const Names& keys);
  size_t Present(const Names& keys);
  Statuses Remove(const Names& keys);
  Result<> Clear() { return session_->Clear(session_->deadlines().Flush()); }
  TierStats TierAt(size_t index) { return session_->GetStats().tiers.at(index); }

  [[nodiscard]] std::filesystem::path Drive(int index = 0) const;
  [[nodiscard]] std::filesystem::path FileOf(std::string_view name, int drive = 0) const;
  [[nodiscard]] TierConfig Disk(uint64_t capacity_bytes = 64 * kMiB) const;
  /// In a directory, behind `store_faults_`.
  [[nodiscard]] TierConfig Shared() const;
  /// Takes effect at the next Open(), and makes that drive's I/O go through threads.
  Faults& FaultsOf(int drive = 0);

  std::filesystem::path root_;
  Config config_;
  std::chrono::nanoseconds patience_ = std::chrono::minutes(1);
  std::atomic<TimePoint> now_ = Now();
  std::map<std::filesystem::path, Faults> faults_;
  std::shared_ptr<StoreFaults> store_faults_ = std::make_shared<StoreFaults>();
  std::weak_ptr<Pool> pool_;
  std::unique_ptr<Session> session_;
};

inline std::vector<std::string_view> Views(const Names& names) {
  return {names.begin(), names.end()};
}

}  // namespace kvtier
