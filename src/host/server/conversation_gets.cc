// The part of Conversation that lends blocks for the client to read.

#include <algorithm>
#include <numeric>
#include <utility>

#include "host/server/conversation.h"

namespace kvtier {
namespace {

/// Enough that the client never waits for the owner, and few enough that its Returns always fit in
/// the socket.
constexpr size_t kMaxFrames = 4;
/// Keeps a Loans message within its limit.
constexpr size_t kMaxExtentsPerFrame = 65536;
constexpr uint64_t kMinPromotionBytes = 4 * kMiB;
/// Each step may ask the master, and waits for a peer's first byte.
constexpr uint64_t kMinFetchBytes = 16 * kMiB;

}  // namespace

/// One Borrow. If the client stalls, pins that it has not been told of are released, and taken
/// again when it goes on.
class Conversation::Lending {
 public:
  Lending(Conversation& conversation, const wire::Borrow& request)
      : conversation_(conversation),
        session_(conversation.session()),
        stack_(conversation.stack()),
        memory_(conversation.pass_.guest->transfers()),
        disk_(conversation.pass_.guest->disk_reads()),
        request_(request),
        scope_(session_.CurrentScope()),
        reading_{.mode = request.mode,
                 .deadline = wire::DeadlineIn(request.budget_ns),
                 .shared = session_.SharesReads()} {}

  bool Run() {
    bool open = true;
    const auto size_of = [&](size_t i) { return request_.wants[i].bytes; };
    bytes_left_ =
        std::transform_reduce(request_.wants.begin(), request_.wants.end(), uint64_t{0},
                              std::plus(), [](const wire::Want& want) { return want.bytes; });
    ForEachWindow(request_.keys.size(), kWindowBytes, size_of,
                  [&](size_t first, size_t count) { open = open && LendWindow(first, count); });
    conversation_.untold_.reset();
    return open;
  }

 private:
  /// Pinned bytes.
  struct Cost {
    uint64_t memory = 0;
    uint64_t disk = 0;
  };

  /// What is in memory goes first, so that the client copies it while the drives work.
  bool LendWindow(size_t first, size_t count) {
    std::vector<Wanted> blocks =
        session_.WantAll(*scope_, Keys(request_.keys).subspan(first, count));
    std::vector<Piece> shapes(count);
    LentBlocks& pins = conversation_.untold_.emplace(stack_, count);
    for (size_t i = 0; i < count; ++i) {
      const wire::Want& want = request_.wants[first + i];
      shapes[i] = {nullptr, want.bytes, want.end - want.bytes};
      blocks[i].into = {&shapes[i], 1};
      blocks[i].write_id = want.write_id;
      blocks[i].lent = &pins.blocks[i];
    }
    pins_ = pins.blocks.data();
    first_ = first;

    const size_t depth = stack_.memory_depth();
    if (depth > 0) Read(blocks, 0, depth);
    if (!stack_.goes_below_memory()) return Deliver(blocks);
    const auto open = [](const Wanted& block) { return block.status == Status::kMiss; };
    std::vector<Wanted> deeper;
    std::ranges::copy_if(blocks, std::back_inserter(deeper), open);
    std::erase_if(blocks, open);
    if (!Deliver(blocks)) return false;
    for (std::span<Wanted> rest = deeper; !rest.empty();) {
      const std::span<Wanted> step = rest.first(StepOf(rest));
      Read(step, depth, SIZE_MAX);
      if (!Deliver(step)) return false;
      rest = rest.subspan(step.size());
    }
    return true;
  }

  /// The client copies one step out of memory while the next is promoted. Long steps keep the
  /// drives' queues full, and a short last one leaves little to copy at the end.
  size_t StepOf(std::span<const Wanted> blocks) {
    if (!session_.pool().reader().promotes()) return blocks.size();
    const uint64_t least = stack_.remote() != nullptr ? kMinFetchBytes : kMinPromotionBytes;
    const uint64_t goal =
        std::min(std::max(bytes_left_ - bytes_left_ / 4, least), memory_.cap() / 2);
    size_t count = 1;
    for (uint64_t bytes = blocks.front().into.front().size; count < blocks.size(); ++count) {
      bytes += blocks[count].into.front().size;
      if (bytes > goal) break;
    }
    return count;
  }

  void Read(std::span<Wanted> blocks, size_t first_tier, size_t end_tier) {
    if (Now() >= reading_.deadline) {
      for (Wanted& block : blocks) block.status = Status::kTimeout;
      return;
    }
    reading_.first_tier = first_tier;
    reading_.end_tier = end_tier;
    session_.pool().reader().Read(*scope_, blocks, reading_);
  }

  void PinAgain(std::span<Wanted> blocks) {
    for (Wanted& block : blocks) {
      block.status = Status::kMiss;
      block.write_id = request_.wants[IndexOf(block)].write_id;
    }
    Read(blocks, 0, SIZE_MAX);
  }

  [[nodiscard]] uint32_t IndexOf(const Wanted& block) const {
    return static_cast<uint32_t>(first_ + static_cast<size_t>(block.lent - pins_));
  }

  static Cost With(Cost cost, const Lent& pin) {
    if (pin.lease) (pin.tier->persistent() ? cost.disk : cost.memory) += pin.lease.size;
    return cost;
  }

  /// Sends the blocks in as few frames as the guest's allowances permit.
  bool Deliver(std::span<Wanted> blocks) {
    for (uint64_t stalls = conversation_.stalls_; !blocks.empty();) {
      if (std::exchange(stalls, conversation_.stalls_) != conversation_.stalls_) PinAgain(blocks);
      Cost cost;
      size_t extents = 0;
      size_t count = 0;
      for (; count < blocks.size() && extents < kMaxExtentsPerFrame; ++count) {
        const Cost more = With(cost, *blocks[count].lent);
        if (count > 0 && (more.memory > memory_.cap() || more.disk > disk_.cap())) break;
        cost = more;
        extents += blocks[count].lent->lease.location.extents.all().size();
      }
      Grant grant;
      if (!MakeRoom(cost, grant)) return false;
      if (stalls != conversation_.stalls_) continue;
      if (!Send(blocks.first(count), std::move(grant))) return false;
      blocks = blocks.subspan(count);
    }
    return true;
  }

  /// Leaves `grant` empty if the deadline comes first.
  bool MakeRoom(Cost cost, Grant& grant) {
    const std::deque<Frame>& frames = conversation_.frames_;
    while (!frames.empty()) {
      if (frames.size() < kMaxFrames) {
        grant = {memory_.Take(cost.memory), disk_.Take(cost.disk)};
        if (grant) return true;
        grant = {};
      }
      if (!conversation_.AwaitReturn(reading_.deadline))
        return conversation_.channel_.fault() == wire::Channel::Fault::kTimeout;
    }
    // Whatever is taken now, the guest's other calls have.
    Deadline prompt = Now() + conversation_.pacing_.prompt_answer;
    const auto patient = [&] {
      if (Now() >= prompt) {
        conversation_.StandAside();
        prompt = Deadline::max();
      }
      return !conversation_.reception_.stopping() && Now() < reading_.deadline;
    };
    grant.disk = disk_.Await(cost.disk, patient);
    grant.memory = memory_.Await(cost.memory, patient);
    return grant || !conversation_.reception_.stopping();
  }

  bool Send(std::span<Wanted> blocks, Grant grant) {
    session_.pool().observers().Get(*scope_, blocks, request_.mode);
    wire::Loans loans{scope_->stamp().generation, reading_.shared};
    loans.blocks.reserve(blocks.size());
    Frame& frame = conversation_.frames_.emplace_back(stack_);
    frame.lent.blocks.reserve(blocks.size());
    frame.wanted_bytes.reserve(blocks.size());
    Statuses unlent;
    for (Wanted& block : blocks) {
      Lent& pin = *block.lent;
      const uint32_t index = IndexOf(block);
      bytes_left_ -= request_.wants[index].bytes;
      if (!pin.lease || !grant) {
        unlent.push_back(pin.lease ? Status::kTimeout : block.status);
        loans.blocks.push_back({index, unlent.back()});
        continue;
      }
      const auto tiers = stack_.tiers();
      const auto tier =
          std::ranges::find(tiers, pin.tier, &std::shared_ptr<Tier>::get) - tiers.begin();
      loans.blocks.push_back(
          {index, Status::kOk, static_cast<uint8_t>(tier), wire::PlaceOf(pin.lease)});
      frame.wanted_bytes.push_back(request_.wants[index].bytes);
      frame.lent.blocks.push_back(std::exchange(pin, {}));
    }
    frame.grant = std::move(grant);
    if (frame.lent.blocks.empty()) conversation_.frames_.pop_back();
    std::erase(unlent, Status::kOk);  // The client will ask for those through its buffer.
    session_.tally().CountReads(unlent);
    return conversation_.Reply(loans);
  }

  Conversation& conversation_;
  Session& session_;
  Stack& stack_;
  Allowance& memory_;
  Allowance& disk_;
  const wire::Borrow& request_;
  const std::shared_ptr<const Scope> scope_;
  Reading reading_;
  uint64_t bytes_left_ = 0;
  // Of the window under way.
  const Lent* pins_ = nullptr;
  size_t first_ = 0;
};

bool Conversation::Handle(const wire::Borrow& request) {
  const Histogram::Timer timer(&session().pool().times().get);
  const auto valid = [&](const wire::Want& want) {
    return want.end <= INT64_MAX && want.bytes <= want.end &&
           (request.mode == ReadMode::kRanges || want.bytes == want.end);
  };
  if (request.wants.size() != request.keys.size() || !std::ranges::all_of(request.wants, valid) ||
      !Lending(*this, request).Run()) {
    return false;
  }
  while (!frames_.empty()) {
    if (!AwaitReturn(Deadline::max())) return false;
  }
  return true;
}

bool Conversation::AwaitReturn(Deadline deadline) {
  const std::optional<wire::Packet> packet = AwaitClient(deadline);
  Frame& frame = frames_.front();
  const auto tiers = stack().tiers();
  wire::Return back;
  if (!packet || !packet->Parse(back) || back.statuses.size() != frame.lent.blocks.size() ||
      back.device_reads.size() != tiers.size() || back.read_ns.size() > tiers.size()) {
    return false;
  }
  std::vector<Lease*> hits;
  hits.reserve(back.statuses.size());
  for (size_t tier = 0; tier < tiers.size(); ++tier) {
    uint64_t bytes = 0;
    hits.clear();
    for (size_t i = 0; i < back.statuses.size(); ++i) {
      Lent& block = frame.lent.blocks[i];
      if (block.tier != tiers[tier].get() || block.promoted || back.statuses[i] != Status::kOk)
        continue;
      hits.push_back(&block.lease);
      bytes += frame.wanted_bytes[i];
    }
    if (!hits.empty() || back.device_reads[tier] > 0)
      tiers[tier]->CountHits(hits, bytes, back.device_reads[tier]);
    if (tier < back.read_ns.size() && back.read_ns[tier] > 0)
      tiers[tier]->CountPortTime(IoKind::kRead, back.read_ns[tier]);
  }
  const uint64_t read_bytes =
      BytesOfOk(back.statuses, [&](size_t i) { return frame.wanted_bytes[i]; });
  std::erase_if(back.statuses,
                [](Status status) { return status != Status::kOk && status != Status::kTimeout; });
  session().tally().CountReads(back.statuses, read_bytes);
  frames_.pop_front();
  return true;
}

}  // namespace kvtier
