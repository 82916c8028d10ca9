#pragma once

#include <atomic>
#include <string>

#include "object/object_store.h"
#include "object/s3/client.h"

namespace kvtier::s3 {

/// An ObjectStore in an S3 bucket. Its methods are in read.cc, write.cc and list.cc.
class Bucket final : public ObjectStore {
 public:
  explicit Bucket(S3Config config);

  Result<> Connect(Deadline deadline) override;
  Result<Found> Stat(std::string_view name, Deadline deadline) override;
  Result<Found> Read(std::string_view name, uint64_t offset, std::span<std::byte> into,
                     Deadline deadline) override;
  Result<bool> Write(std::string_view name, std::span<const std::byte> bytes, IfPresent if_present,
                     Deadline deadline) override;
  Result<> Delete(std::string_view name, Deadline deadline) override;
  Result<> List(std::string_view folder, const Visitor& visit, Deadline deadline) override;
  Result<> Tidy(std::chrono::seconds age, Deadline deadline) override;

  Result<> Sync(Deadline) override { return {}; }
  Result<std::optional<VolumeSpace>> Space() override { return std::nullopt; }
  void Cancel() override { client_.Cancel(); }
  [[nodiscard]] bool reads_ranges() const override { return config_.byte_range_reads; }
  [[nodiscard]] uint64_t segment_bytes() const override { return kPartBytes; }
  [[nodiscard]] std::string Describe() const override { return client_.scheme(); }

 private:
  static constexpr uint64_t kPartBytes = 8 * kMiB;

  [[nodiscard]] std::string Key(std::string_view name) const { return root_ + std::string(name); }
  Result<Found> Get(std::string_view name, const HttpDownload& download, Deadline deadline);
  Result<Found> Head(std::string_view name, Deadline deadline);

  [[nodiscard]] Request PutRequest(const std::string& key, std::span<const std::byte> bytes) const;
  /// Sends the request that makes an object visible. False if it kept one that was there.
  Result<bool> Publish(Request request, IfPresent if_present, Deadline deadline);
  Result<bool> WriteParts(const std::string& key, const std::string& upload,
                          std::span<const std::byte> bytes, IfPresent if_present,
                          Deadline deadline);
  Result<> Abort(const std::string& key, const std::string& upload, Deadline deadline);

  const S3Config config_;
  const std::string root_;
  Client client_;
  std::atomic<bool> honours_conditions_ = false;  // Of If-None-Match, on a write.
};

}  // namespace kvtier::s3
