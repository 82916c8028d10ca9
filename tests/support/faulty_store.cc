#include "support/faulty_store.h"

#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"

namespace kvtier {
namespace {

class FaultyStore final : public ObjectStore {
 public:
  FaultyStore(std::unique_ptr<ObjectStore> store, std::shared_ptr<StoreFaults> faults)
      : store_(std::move(store)), faults_(std::move(faults)) {}

  Result<Found> Stat(std::string_view name, Deadline deadline) override {
    KVTIER_TRY(Pass(name, faults_->hold_reads));
    return store_->Stat(name, deadline);
  }

  Result<Found> Read(std::string_view name, uint64_t offset, std::span<std::byte> into,
                     Deadline deadline) override {
    std::vector<std::byte> bytes(into.size());
    Result<Found> read = store_->Read(name, offset, bytes, deadline);
    KVTIER_TRY(Pass(name, faults_->hold_reads));
    std::ranges::copy(bytes, into.begin());
    return read;
  }

  Result<bool> Write(std::string_view name, std::span<const std::byte> bytes, IfPresent if_present,
                     Deadline /*deadline*/) override {
    KVTIER_TRY(Pass(name, faults_->hold_writes));
    return store_->Write(name, bytes, if_present, Deadline::max());
  }

  Result<> List(std::string_view folder, const Visitor& visit, Deadline deadline) override {
    if (faults_->everything) KVTIER_TRY(Pass(folder, faults_->hold_reads));
    return store_->List(folder, visit, deadline);
  }

  Result<std::optional<VolumeSpace>> Space() override {
    if (faults_->volume_bytes == 0) return std::nullopt;
    VolumeSpace space{faults_->volume_bytes, faults_->volume_bytes};
    const auto count = [&](std::string_view, const ObjectInfo& object) {
      space.free_bytes -= std::min(space.free_bytes, object.size);
      return true;
    };
    KVTIER_TRY(store_->List("blocks", count, Deadline::max()));
    return space;
  }

  Result<> Connect(Deadline deadline) override { return store_->Connect(deadline); }
  Result<> Delete(std::string_view name, Deadline deadline) override {
    return store_->Delete(name, deadline);
  }
  Result<> Sync(Deadline /*deadline*/) override { return {}; }
  Result<> Tidy(std::chrono::seconds age, Deadline deadline) override {
    return store_->Tidy(age, deadline);
  }
  void Cancel() override {}
  [[nodiscard]] bool reads_ranges() const override { return true; }
  [[nodiscard]] uint64_t segment_bytes() const override { return 128 << 10; }
  [[nodiscard]] std::string Describe() const override { return "faulty"; }

 private:
  Result<> Pass(std::string_view name, const std::atomic<bool>& hold) {
    if (!name.starts_with("blocks") && !faults_->everything) return {};
    if (hold) {
      ++faults_->held;
      while (hold) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      --faults_->held;
    }
    if (faults_->fail) return Fail(ErrorCode::kIo, "the server is on fire");
    return {};
  }

  const std::unique_ptr<ObjectStore> store_;
  const std::shared_ptr<StoreFaults> faults_;
};

}  // namespace

std::unique_ptr<ObjectStore> WithFaults(std::unique_ptr<ObjectStore> store,
                                        std::shared_ptr<StoreFaults> faults) {
  return std::make_unique<FaultyStore>(std::move(store), std::move(faults));
}

}  // namespace kvtier
