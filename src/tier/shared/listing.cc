#include "tier/shared/listing.h"

#include <utility>

namespace kvtier {

Result<std::vector<Sighting>> ListBlocks(Gateway& gateway) {
  constexpr auto kPatience = std::chrono::hours(6);
  std::vector<Sighting> all;
  const auto list = [&all](size_t, Errand& errand) {
    const auto visit = [&](std::string_view name, const ObjectInfo& object) {
      const std::optional<BlockId> block = BlockNamed(name);
      return errand.WithCaller([&] {
        if (block && all.size() < ObjectIndex::kMaxBlocks)
          all.push_back({*block, object.size, object.modified_ns});
      });
    };
    return errand.store().List(kBlocksFolder, visit, errand.deadline());
  };
  return gateway.Run(Lane::kChores, 1, Now() + kPatience, list).map([&] { return std::move(all); });
}

}  // namespace kvtier
