#include "cluster/node/context.h"

#include <algorithm>

#include "base/error.h"
#include "base/wire.h"
#include "host/protocol/messages.h"

namespace kvtier {
namespace wire {

inline auto Fields(Digest& m, Tag) { return std::tie(m.low, m.high); }
inline auto Fields(cluster::Question& m, Tag) {
  return std::tie(m.kind, m.budget_ns, m.stamp.id, m.stamp.generation, m.place.epoch,
                  m.place.number, m.digests);
}
inline auto Fields(cluster::Answer& m, Tag) {
  return std::tie(m.incarnation, m.error, m.found, m.was_sending, m.losses);
}

}  // namespace wire

namespace cluster {
namespace {

constexpr auto kPingPatience = std::chrono::seconds(1);

template <typename Message>
std::string Encoded(const Message& message) {
  wire::Encoder encoder;
  encoder.Put(message);
  return {reinterpret_cast<const char*>(encoder.bytes().data()), encoder.bytes().size()};
}

template <typename Message>
bool Decode(std::string_view text, Message& message) {
  return wire::Decoder(std::as_bytes(std::span(text))).Take(message);
}

}  // namespace

Result<Answer> Context::Ask(const Peer& peer, Question question, Deadline deadline) const {
  question.budget_ns = wire::BudgetFor(deadline);
  const Result<std::string> reply = tcp->Ask(peer, Encoded(question), deadline);
  KVTIER_TRY(reply);
  Answer answer;
  if (!Decode(*reply, answer)) return Fail(ErrorCode::kIo, "its answer makes no sense");
  return answer;
}

bool Context::IsAlive(const Peer& peer) const {
  const Result<Answer> answer = Ask(peer, {}, Now() + kPingPatience);
  return answer && answer->incarnation == peer.incarnation;
}

std::string Respond(std::string_view request,
                    const std::function<Answer(const Question&, Deadline)>& answer) {
  Question question;
  if (!Decode(request, question)) return "";
  return Encoded(answer(question, wire::DeadlineIn(question.budget_ns)));
}

bool Walk::Next(std::vector<Departure>& blocks) {
  blocks.clear();
  if (tier_ == tiers_.size()) return false;
  next_ = tiers_[tier_]->Scan(next_, blocks);
  const std::vector<Digest> digests = DigestsOf(blocks);
  std::vector<uint8_t> given(blocks.size());
  for (const auto& nearer : tiers_.first(tier_)) nearer->Find(digests, given, Probe::kPeek);
  size_t index = 0;
  std::erase_if(blocks, [&](const Departure&) { return given[index++] != 0; });
  if (next_ == kNoSlot) ++tier_;
  return true;
}

std::vector<Digest> DigestsOf(std::span<const Departure> blocks) {
  std::vector<Digest> digests(blocks.size());
  std::ranges::transform(blocks, digests.begin(), &Departure::digest);
  return digests;
}

}  // namespace cluster
}  // namespace kvtier
