#include "cli/bench/native_driver.h"

#include <optional>
#include <utility>

namespace kvtier::bench {
namespace {

class NativeCall final : public Call {
 public:
  NativeCall(std::optional<Store>& store, Op op, const Batch& batch)
      : store_(store), op_(op), batch_(batch) {}

  void Run() override {
    switch (op_) {
      case Op::kPut:
        statuses_ = store_->Put(batch_.keys, batch_.buffers, batch_.lineage);
        break;
      case Op::kGet:
        statuses_ = store_->Get(batch_.keys, batch_.buffers);
        break;
      case Op::kLookup:
        found_ = store_->Lookup(batch_.keys);
        break;
    }
  }

  Result<Statuses> Outcome() override {
    if (op_ != Op::kLookup) return statuses_;
    return found_.map([&](size_t found) { return PrefixStatuses(found, batch_.keys.size()); });
  }

 private:
  std::optional<Store>& store_;
  const Op op_;
  const Batch& batch_;
  Result<Statuses> statuses_;
  Result<size_t> found_;
};

class NativeDriver final : public Driver {
 public:
  std::unique_ptr<Driver> Another() override { return MakeNativeDriver(); }

  Result<> Open(const Config& config) override {
    return Store::Open(config).map([&](Store&& store) { store_ = std::move(store); });
  }

  Result<> Close() override {
    std::optional<Store> store = std::exchange(store_, std::nullopt);
    return store ? store->Close() : Result<>();
  }

  Result<> Flush() override { return store_->Flush(); }
  Result<> Clear() override { return store_->Clear(); }

  Result<std::vector<TierStats>> Tiers() override {
    return store_->GetStats().map([](Stats&& stats) { return std::move(stats.tiers); });
  }

  std::unique_ptr<Call> Prepare(Op op, const Batch& batch) override {
    return std::make_unique<NativeCall>(store_, op, batch);
  }

 private:
  std::optional<Store> store_;
};

}  // namespace

std::unique_ptr<Driver> MakeNativeDriver() { return std::make_unique<NativeDriver>(); }

}  // namespace kvtier::bench
