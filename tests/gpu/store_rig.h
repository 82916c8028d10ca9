#pragma once

#include <optional>

#include "gpu/gpu_rig.h"
#include "kvtier/store.h"

namespace kvtier {

/// The tiers of a store, a letter each: g for GPU memory, m for memory, d for a disk that is always
/// read directly, c for one with the page cache, and t for one without io_uring.
class GpuStoreRig : public Rig {
 public:
  ~GpuStoreRig() override { store_.reset(); }

 protected:
  static constexpr size_t kBlock = 5 * kChunkBytes + 1000;

  void OpenStore(std::string_view tiers) {
    store_.reset();
    config_.tiers.clear();
    for (const char letter : tiers) {
      TierConfig tier = letter == 'g' || letter == 'm' ? MemoryTier(64 * kMiB) : Disk(256 * kMiB);
      tier.name = letter;
      if (letter == 'g') tier.type = TierType::kHbm;
      if (letter == 'd') tier.page_cache = false;
      if (letter == 't') tier.io_engine = IoEngine::kThreads;
      config_.tiers.push_back(tier);
    }
    auto opened = Store::Open(config_);
    if (!opened) throw std::runtime_error(opened.error().message);
    store_ = std::move(*opened);
  }

  [[nodiscard]] Pages PagesIn(Memory::Kind kind, size_t piece_bytes = 8192,
                              size_t gap_bytes = 0) const {
    return {kind, keys_.size(), blocks_.front().size(), piece_bytes, gap_bytes};
  }

  void Save(const Pages& pages) {
    pages.Fill(blocks_);
    EXPECT_THAT(store_->Put(Views(keys_), pages.buffers).value(), AllAre(Status::kOk));
  }

  void ExpectLoads(const Pages& pages) {
    EXPECT_THAT(store_->Get(Views(keys_), pages.buffers).value(), AllAre(Status::kOk));
    EXPECT_TRUE(pages.Hold(blocks_));
  }

  TierStats StatsOf(size_t tier) { return store_->GetStats().value().tiers.at(tier); }

  Names keys_ = Chain("k", 6);
  std::vector<std::string> blocks_ = Payloads(keys_, kBlock);
  std::optional<Store> store_;
};

}  // namespace kvtier
