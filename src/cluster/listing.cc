#include "cluster/listing.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/printable.h"

namespace kvtier::cluster {

std::string NodesAsTable(std::span<const NodeRecord> nodes) {
  using Line = std::array<std::string, 8>;
  const auto gibibytes = [](uint64_t bytes) {
    return fmt::format("{:.2f}", static_cast<double>(bytes) / kGiB);
  };
  std::vector<Line> lines{
      {"NODE", "ADDRESS", "BLOCKS", "USED GiB", "CAPACITY GiB", "HEARD", "FLAGS", "TAGS"}};
  for (const auto& [profile, load, blocks, silent_for] : nodes) {
    std::vector<std::string> flags;
    if (profile.storage_only) flags.emplace_back("storage-only");
    if (profile.peer.rdma) flags.emplace_back("rdma");
    if (load.draining) flags.emplace_back("draining");
    std::vector<std::string> tags;
    tags.reserve(profile.tags.size());
    for (const auto& [name, value] : profile.tags)
      tags.push_back(fmt::format("{}={}", name, value));
    lines.push_back({profile.peer.id, profile.peer.address, std::to_string(blocks),
                     gibibytes(load.used_bytes), gibibytes(load.capacity_bytes),
                     fmt::format("{:.1f} s ago", std::chrono::duration<double>(silent_for).count()),
                     fmt::format("{}", fmt::join(flags, ",")),
                     fmt::format("{}", fmt::join(tags, ","))});
  }
  std::array<size_t, std::tuple_size_v<Line>> widths{};
  for (Line& line : lines) {
    std::ranges::transform(line, line.begin(), Printable);
    for (size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
  }
  std::string text;
  for (const Line& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) text += fmt::format("{:{}}  ", line[i], widths[i]);
    text.erase(text.find_last_not_of(' ') + 1).push_back('\n');
  }
  return text;
}

std::string NodesAsJson(std::span<const NodeRecord> nodes) {
  using Json = nlohmann::json;
  Json list = Json::array();
  for (const auto& [profile, load, blocks, silent_for] : nodes) {
    // Printing recurses, so what is nested deeper than any Stats is dropped.
    const auto shallow = [](int depth, Json::parse_event_t, Json&) { return depth < 32; };
    const Json metrics = Json::parse(load.metrics, shallow, /*allow_exceptions=*/false);
    list.push_back({{"id", profile.peer.id},
                    {"address", profile.peer.address},
                    {"rdma", profile.peer.rdma},
                    {"tags", profile.tags},
                    {"storage_only", profile.storage_only},
                    {"draining", load.draining},
                    {"capacity_bytes", load.capacity_bytes},
                    {"used_bytes", load.used_bytes},
                    {"blocks", blocks},
                    {"silent_s", std::chrono::duration<double>(silent_for).count()},
                    {"metrics", metrics.is_discarded() ? Json() : metrics}});
  }
  return list.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace kvtier::cluster
