// The part of Conversation that moves blocks through the connection's own buffer.

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "host/server/conversation.h"

namespace kvtier {
namespace {

constexpr uint64_t kMaxCollapsedBytes = 64 * kMiB;

/// Hands out a buffer's bytes in order.
class Carver {
 public:
  Carver(const Mapping& buffer, uint64_t at) : buffer_(buffer), at_(at) {}

  /// Null past the end.
  std::byte* Take(uint64_t size) {
    if (at_ > buffer_.size() || size > buffer_.size() - at_) return nullptr;
    return buffer_.data() + std::exchange(at_, at_ + size);
  }

 private:
  const Mapping& buffer_;
  uint64_t at_;
};

/// Session::Get(), except that bytes from a drive reach the buffers only once they are verified.
/// After a crash, the manifest may point at another tenant's.
Statuses GetForStranger(Session& session, const wire::BufferedGet& request,
                        const BufferList& buffers, std::span<uint64_t> write_ids,
                        Deadline deadline) {
  const Histogram::Timer timer(&session.pool().times().get);
  const auto scope = session.CurrentScope();
  const Stack& stack = session.pool().stack();
  Reader& reader = session.pool().reader();
  std::vector<Wanted> blocks = session.WantAll(*scope, request.keys);
  for (size_t i = 0; i < blocks.size(); ++i) {
    blocks[i].into = buffers[i];
    blocks[i].write_id = write_ids[i];
  }
  reader.Read(*scope, blocks,
              {.mode = request.mode, .deadline = deadline, .end_tier = stack.memory_depth()});

  std::vector<size_t> open;
  uint64_t bytes = 0;
  for (size_t i = 0; i < blocks.size() && stack.goes_below_memory(); ++i) {
    if (blocks[i].status == Status::kOk || blocks[i].status == Status::kSizeMismatch) continue;
    open.push_back(i);
    bytes += BytesIn(buffers[i], {0, UINT64_MAX});
  }
  const auto scratch = std::make_unique_for_overwrite<std::byte[]>(bytes);
  BufferList landing;
  std::byte* next = scratch.get();
  for (const size_t i : open) {
    landing.StartBlock();
    for (const Piece& piece : buffers[i])
      landing.AppendAt(piece.offset, std::exchange(next, next + piece.size), piece.size);
  }
  std::vector<Wanted> deeper;
  for (size_t j = 0; j < open.size(); ++j) deeper.emplace_back(blocks[open[j]]).into = landing[j];
  reader.Read(*scope, deeper,
              {.mode = request.mode,
               .deadline = deadline,
               .shared = session.SharesReads(),
               .first_tier = stack.memory_depth()});
  for (size_t j = 0; j < open.size(); ++j) {
    blocks[open[j]] = deeper[j];
    for (size_t k = 0; k < landing[j].size() && deeper[j].status == Status::kOk; ++k) {
      std::memcpy(buffers[open[j]][k].data, landing[j][k].data, landing[j][k].size);
    }
  }

  Statuses statuses(blocks.size());
  std::ranges::transform(blocks, statuses.begin(), &Wanted::status);
  std::ranges::transform(blocks, write_ids.begin(), &Wanted::write_id);
  session.tally().CountReads(statuses, BytesOfOk(statuses, [&](size_t i) {
                               return BytesIn(buffers[i], {0, UINT64_MAX});
                             }));
  session.pool().observers().Get(*scope, blocks, request.mode);
  return statuses;
}

}  // namespace

bool Conversation::Handle(const wire::NewBuffer& request) {
  if (request.bytes > kMaxBlockBytes) return false;
  buffer_ = {};
  buffer_share_ = {};
  if (request.bytes == 0) return true;
  const uint64_t bytes = RoundUp(request.bytes, kHugePageBytes);
  if (Allowance* allowance = pass_.buffer_bytes; allowance != nullptr) {
    if (bytes <= allowance->cap()) buffer_share_ = allowance->Take(bytes);
    if (!buffer_share_) {
      return Reply(
          wire::Refusal{Fail(ErrorCode::kUnavailable, "a tenant's buffers may take {} MiB in all",
                             allowance->cap() / kMiB)
                            .value()});
    }
  }
  auto buffer = Mapping::Shareable(bytes);
  if (!buffer) return Reply(wire::Refusal{buffer.error()});
  buffer_ = *std::move(buffer);
  // A drive moves small pages at half the speed. A huge buffer would take too long to prepare.
  for (uint64_t at = 0; bytes <= kMaxCollapsedBytes && at < bytes && buffer_.Collapse(at);)
    at += kHugePageBytes;
  const Descriptor file = buffer_.TakeDescriptor();
  const int descriptor = file.get();
  return Reply(wire::Done(), {&descriptor, 1});
}

bool Conversation::Handle(const wire::BufferedGet& request) {
  if (request.keys.size() > kWindowBlocks || request.ranges.size() != request.keys.size() ||
      request.write_ids.size() != request.keys.size())
    return false;
  Carver carver(buffer_, request.at);
  BufferList buffers;
  for (const std::vector<Extent>& ranges : request.ranges) {
    buffers.StartBlock();
    uint64_t end = 0;
    for (const Extent& range : ranges) {
      const bool in_order =
          request.mode == ReadMode::kWhole ? range.offset == end : range.offset >= end;
      const std::byte* data = carver.Take(range.size);
      if (data == nullptr || !in_order || range.offset > INT64_MAX) return false;
      buffers.AppendAt(range.offset, data, range.size);
      end = range.end();
    }
  }
  wire::Outcomes outcomes{.write_ids = request.write_ids};
  const Deadline deadline = wire::DeadlineIn(request.budget_ns);
  outcomes.statuses =
      pass_.guest->trusted()
          ? session().Get(request.keys, buffers, request.mode, outcomes.write_ids, deadline)
          : GetForStranger(session(), request, buffers, outcomes.write_ids, deadline);
  return Reply(outcomes);
}

bool Conversation::Handle(const wire::BufferedPut& request) {
  Carver carver(buffer_, request.at);
  BufferList buffers;
  for (const uint64_t size : request.sizes) {
    const std::byte* data = carver.Take(size);
    if (data == nullptr) return false;
    buffers.Add(data, size);
  }
  return Reply(wire::Outcomes{
      session().Put(request.keys, buffers, request.lineage, wire::DeadlineIn(request.budget_ns))});
}

}  // namespace kvtier
