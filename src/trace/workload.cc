#include "trace/workload.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "kvtier/store.h"
#include "trace/readers.h"

namespace kvtier::trace {
namespace {

constexpr size_t kMaxRefs = 250'000'000;
constexpr size_t kMaxSteps = 50'000'000;
constexpr size_t kMaxDistinctBlocks = 50'000'000;
constexpr size_t kMaxScopes = 16384;

class Builder {
 public:
  explicit Builder(Workload& workload) : workload_(workload) {}

  Result<> Add(const Event& event) {
    ++workload_.events;
    const auto scope = scopes_.try_emplace(event.scope, scopes_.size()).first->second;
    Step step{.action = event.action,
              .scope = static_cast<uint16_t>(scope),
              .first = static_cast<uint32_t>(workload_.refs.size()),
              .time_ns = event.time_ns,
              .amount = event.tokens};
    BlockId previous = kNoBlock;
    for (const BlockRef& block : event.blocks) {
      const BlockId id = NumberOf(block.id);
      if (event.action == Action::kPut) {
        previous = ContinuePut(step, block, previous);
      } else if (event.action == Action::kGetRanges) {
        step.amount = std::max(step.amount, block.size);
      }
      Learn(event.action, block, id, previous);
      workload_.refs.push_back(previous = id);
      workload_.ok.push_back(block.ok);
      ++step.count;
    }
    workload_.steps.push_back(step);
    workload_.scopes = scopes_.size();
    return CheckLimits();
  }

 private:
  BlockId NumberOf(uint64_t id) {
    const auto [entry, added] = numbers_.try_emplace(id, numbers_.size());
    if (added) {
      workload_.sizes.push_back(0);
      workload_.parents.push_back(kNoBlock);
      was_put_.push_back(false);
    }
    return entry->second;
  }

  /// Starts a new step unless the block continues this one's chain. Returns its parent.
  BlockId ContinuePut(Step& step, const BlockRef& block, BlockId previous) {
    const BlockId parent = block.parent ? NumberOf(*block.parent) : kNoBlock;
    if (step.count > 0 && parent != previous) {
      workload_.steps.push_back(step);
      step.first += std::exchange(step.count, 0);
    }
    if (step.count == 0) step.parent = parent;
    return parent;
  }

  /// A block's first put describes it. One from before the trace is known by how it was read.
  void Learn(Action action, const BlockRef& block, BlockId id, BlockId previous) {
    if (was_put_[id]) return;
    uint64_t& size = workload_.sizes[id];
    if (action == Action::kPut) {
      was_put_[id] = true;
      size = block.size;
      workload_.parents[id] = previous;
    } else if (action == Action::kLookup && previous != kNoBlock) {
      workload_.parents[id] = previous;
    } else if (block.ok) {
      size = std::max(size, block.size);
    }
  }

  [[nodiscard]] Result<> CheckLimits() const {
    for (const auto& [count, most, what] :
         {std::tuple(workload_.refs.size(), kMaxRefs, "references to blocks"),
          std::tuple(workload_.steps.size(), kMaxSteps, "calls or requests"),
          std::tuple(numbers_.size(), kMaxDistinctBlocks, "distinct blocks"),
          std::tuple(scopes_.size(), kMaxScopes, "namespaces")}) {
      if (count <= most) continue;
      return Fail(ErrorCode::kInvalidArgument, "{} has more than {} {}; give a part of it",
                  workload_.name, most, what);
    }
    return {};
  }

  Workload& workload_;
  std::unordered_map<uint64_t, BlockId> numbers_;
  std::unordered_map<uint64_t, size_t> scopes_;
  std::vector<bool> was_put_;
};

/// An engine asks with lookups, or else with `contains`, or else by reading.
void MarkCounted(Workload& workload) {
  std::vector<Action> asking(workload.scopes, Action::kGetRanges);
  for (const Step& step : workload.steps) {
    if (step.action <= Action::kContains || step.action == Action::kGet)
      asking[step.scope] = std::min(asking[step.scope], step.action);
  }
  for (Step& step : workload.steps) {
    step.counted = step.action == asking[step.scope];
    if (!step.counted) continue;
    workload.asked_blocks += step.count;
    const auto ok = workload.ok.begin() + step.first;
    if (step.action != Action::kRequest)
      workload.recorded_hits += std::count(ok, ok + step.count, true);
  }
}

Result<> SizeRequests(const Source& source, Workload& workload) {
  const uint64_t tokens = workload.block_tokens = source.block_tokens;
  Model& model = workload.model;
  if (source.block_bytes == 0 && model.bytes_per_token == 0) {
    return Fail(ErrorCode::kInvalidArgument,
                "{} does not say how large its blocks are; give --model, --bytes-per-token or "
                "--block-size",
                workload.name);
  }
  if (model.bytes_per_token > kMaxBlockBytes / tokens) {
    return Fail(ErrorCode::kInvalidArgument, "a block of {} tokens of {} bytes is over 4 GiB",
                tokens, model.bytes_per_token);
  }
  std::ranges::fill(workload.sizes,
                    source.block_bytes > 0 ? source.block_bytes : model.bytes_per_token * tokens);
  for (Step& step : workload.steps) {
    if (step.amount == 0) step.amount = step.count * tokens;
    workload.tokens += step.amount;
  }
  // A request's last block may be partial, or left out.
  const auto ids = static_cast<double>(workload.refs.size());
  const double expected = static_cast<double>(workload.tokens) / static_cast<double>(tokens);
  if (std::abs(ids - expected) > static_cast<double>(workload.steps.size()) + expected / 10) {
    return Fail(ErrorCode::kInvalidArgument,
                "{} has an id for about every {:.0f} tokens, and not {}; give --block-tokens",
                workload.name, static_cast<double>(workload.tokens) / ids, tokens);
  }
  return {};
}

}  // namespace

Result<Workload> Workload::Load(const Source& source) {
  Workload workload{.model = {source.bytes_per_token}};
  if (!source.model.empty()) {
    Result<Model> found = FindModel(source.model, source.kv_dtype);
    KVTIER_TRY(found);
    workload.model = *std::move(found);
  }
  Result<Input> input = Input::Open(source.path);
  KVTIER_TRY(input);
  workload.name = input->name();
  const auto reader = MakeReader(*std::move(input));
  KVTIER_TRY(reader);
  Builder builder(workload);
  for (Event event;;) {
    const Result<bool> more = (*reader)->Next(event);
    KVTIER_TRY(more);
    if (!*more) break;
    KVTIER_TRY(builder.Add(event));
  }
  workload.format = (*reader)->format();
  workload.gaps = (*reader)->gaps();
  if (workload.refs.empty())
    return Fail(ErrorCode::kInvalidArgument, "{} names no blocks", workload.name);

  std::ranges::stable_sort(workload.steps, {}, &Step::time_ns);
  const uint64_t start_ns = workload.steps.front().time_ns;
  for (Step& step : workload.steps) step.time_ns -= start_ns;
  MarkCounted(workload);
  if (workload.has_requests()) {
    KVTIER_TRY(SizeRequests(source, workload));
  } else if (source.block_bytes > 0) {
    for (uint64_t& size : workload.sizes) size = size > 0 ? source.block_bytes : 0;
  }
  workload.working_set_bytes = std::reduce(workload.sizes.begin(), workload.sizes.end());
  return workload;
}

}  // namespace kvtier::trace
