#include "tier/recovery.h"

#include <algorithm>
#include <utility>

namespace kvtier {
namespace {

constexpr size_t kBlocksPerSlice = 16384;

}  // namespace

Recovery::Recovery(Inventory& inventory, size_t volumes, ScopeFilter is_current)
    : inventory_(inventory),
      is_current_(std::move(is_current)),
      last_page_(volumes),
      volumes_left_(volumes),
      done_(volumes == 0) {}

void Recovery::Adopt(size_t volume, std::span<ManifestRow> rows) {
  const auto lock = inventory_.Lock();
  BlockTable& table = inventory_.table();
  for (const ManifestRow& row : rows) table.Prefetch(row.digest);
  bool current = false;
  for (size_t i = 0; i < rows.size(); ++i) {
    ManifestRow& row = rows[i];
    if (i == 0 || row.stamp != rows[i - 1].stamp) current = is_current_(row.stamp);
    if (!current || table.Find(row.digest) != kNoSlot || !Claim(volume, row.location)) {
      inventory_.space(volume).erased.push_back(row.location.sequence);
      continue;
    }
    row.location.volume = static_cast<uint8_t>(volume);
    inventory_.Charge(row.size, row.location.header_bytes);
    const Slot slot =
        inventory_.Create(row.digest, row.stamp, row.size, row.write_id, row.location);
    inventory_.Restore(slot);
    adopted_.Ensure(adopted_.size() + 1);
    adopted_[adopted_.size() - 1] = {row.location.sequence, row.parent, slot};
  }
  recovered_ = adopted_.size();
}

bool Recovery::Claim(size_t volume, const Location& location) {
  Space& space = inventory_.space(volume);
  const auto payload = location.extents.all();
  const Extent pages = location.header_pages();
  const bool shared = pages == last_page_[volume];
  size_t claimed = 0;
  while (claimed < payload.size() && space.unbacked.Claim(payload[claimed])) ++claimed;
  if (claimed < payload.size() || !(shared || space.unbacked.Claim(pages))) {
    for (const Extent& extent : payload.first(claimed)) space.unbacked.Free(extent);
    return false;
  }
  for (const Extent& extent : payload) space.backed_bytes += extent.size;
  // Recovery holds a share of the last page itself, so that it stays claimed for the next row.
  ++space.page_sharers[pages.offset];
  if (!shared) {
    space.backed_bytes += pages.size;
    LeavePage(volume);
    last_page_[volume] = pages;
  }
  return true;
}

void Recovery::LeavePage(size_t volume) {
  const Extent pages = std::exchange(last_page_[volume], {});
  if (pages.size > 0) inventory_.space(volume).ReleasePages(pages);
}

void Recovery::FinishVolume(size_t volume) {
  auto lock = inventory_.Lock();
  LeavePage(volume);
  if (--volumes_left_ > 0) return;
  LinkChains(lock);
  adopted_ = {};
  // The capacity may be smaller than it was.
  bool met_pins = false;
  for (size_t count = 1; inventory_.used_bytes() > inventory_.limits().high_bytes; ++count) {
    if (!inventory_.EvictOne({}, met_pins)) break;
    if (count % kBlocksPerSlice == 0) LetOthersIn(lock);
  }
  done_ = true;
  finished_.notify_all();
}

/// Gives the policy every block, oldest first, which is all that is known of their use.
void Recovery::LinkChains(std::unique_lock<std::mutex>& lock) {
  if (adopted_.size() == 0) return;
  const std::span blocks(&adopted_[0], adopted_.size());
  lock.unlock();
  if (last_page_.size() > 1) std::ranges::sort(blocks, std::greater(), &Adopted::sequence);
  std::ranges::reverse(blocks);
  lock.lock();
  const BlockTable& table = inventory_.table();

  for (size_t i = 0; i < blocks.size(); ++i) {
    if ((i + 1) % kBlocksPerSlice == 0) LetOthersIn(lock);
    const Adopted& block = blocks[i];
    if (table[block.slot].listed == 0 || table[block.slot].sequence != block.sequence) continue;
    inventory_.chains().Join(block.slot, block.parent, inventory_.TenantOf(block.slot),
                             table[block.slot].size(), /*found=*/true);
  }
}

bool Recovery::Await(Deadline deadline) {
  if (done_) return true;
  auto lock = inventory_.Lock();
  return finished_.wait_until(lock, deadline, [&] { return done_.load(); });
}

}  // namespace kvtier
