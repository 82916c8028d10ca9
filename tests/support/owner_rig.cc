#include "support/owner_rig.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/unix_socket.h"

namespace kvtier {

RawClient::RawClient(const std::filesystem::path& socket)
    : channel_(Connect(socket).value(), true) {}

void RawClient::SendBytes(std::string_view bytes) {
  ASSERT_EQ(send(channel_.socket(), bytes.data(), bytes.size(), MSG_NOSIGNAL), bytes.size());
}

void RawClient::AwaitReply() {
  pollfd watch{channel_.socket(), POLLIN, 0};
  ASSERT_EQ(poll(&watch, 1, 60'000), 1);
}

bool RawClient::HungUp() {
  return !channel_.Receive(Patience()) && channel_.fault() == wire::Channel::Fault::kClosed;
}

void RawClient::Close() { channel_.Shut(SHUT_RDWR); }

Mapping RawClient::NewBuffer(uint64_t bytes) {
  Ask<wire::Done>(wire::NewBuffer{bytes});
  return Mapping::Attach(std::move(channel_.TakeDescriptors().at(0))).value();
}

Statuses RawClient::Put(const Names& keys, size_t size) {
  const Mapping buffer = NewBuffer(keys.size() * size);
  for (size_t i = 0; i < keys.size(); ++i) {
    std::memcpy(buffer.data() + i * size, Payload(keys[i], size).data(), size);
  }
  const std::vector<uint64_t> sizes(keys.size(), size);
  return Ask<wire::Outcomes>(wire::BufferedPut{Views(keys), sizes, {}, 0, kAmpleNs}).statuses;
}

Statuses RawClient::Get(const Names& keys, size_t size) {
  const Mapping buffer = NewBuffer(keys.size() * size);
  Statuses statuses = Ask<wire::Outcomes>(BufferedGetOf(keys, size)).statuses;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (statuses.at(i) != Status::kOk) continue;
    EXPECT_EQ(std::memcmp(buffer.data() + i * size, Payload(keys[i], size).data(), size), 0);
  }
  return statuses;
}

wire::Borrow BorrowOf(const Names& keys, size_t size, uint64_t budget_ns) {
  return {Views(keys), {keys.size(), wire::Want{size, size}}, ReadMode::kWhole, budget_ns};
}

wire::Offer OfferOf(const Names& keys, size_t size, uint64_t budget_ns) {
  return {Views(keys), std::vector<uint64_t>(keys.size(), size), {}, 0, budget_ns};
}

wire::BufferedGet BufferedGetOf(const Names& keys, size_t size) {
  return {.keys = Views(keys),
          .ranges = {keys.size(), std::vector{Extent{0, size}}},
          .write_ids = std::vector<uint64_t>(keys.size()),
          .budget_ns = kAmpleNs};
}

Visitor::Visitor(std::filesystem::path socket, wire::Hello hello)
    : anchor(socket),
      welcome(anchor.Greet<wire::Welcome>(hello)),
      ports(welcome.tiers),
      socket_(std::move(socket)),
      hello_(hello) {
  hello_.guest = welcome.guest;
  const auto workers = MakeCopyWorkers({.copy_threads = 1});
  for (auto& port : ports) {
    const auto shared = anchor.Next<wire::SharedTier>();
    if (shared.descriptors == 0) continue;
    port = TierPort::Open(shared.layout, anchor.channel().TakeDescriptors(), workers, Seconds(60))
               .value();
  }
}

RawClient Visitor::Line() const {
  RawClient line(socket_);
  line.Greet<wire::Done>(hello_);
  return line;
}

Scope Visitor::ScopeAt(uint64_t generation) const {
  return {std::string(hello_.tenant), std::string(hello_.name_space), generation};
}

wire::Return Visitor::Read(const wire::Loans& loans, const Names& keys) {
  const Scope scope = ScopeAt(loans.generation);
  wire::Return back{.device_reads = std::vector<uint64_t>(ports.size())};
  for (const wire::LentBlock& block : loans.blocks) {
    if (!block.place) continue;
    const std::string& key = keys.at(block.index);
    std::string bytes(block.place->size, '\0');
    const Piece into{reinterpret_cast<std::byte*>(bytes.data()), bytes.size(), 0};
    std::vector<ReadOp> ops = {
        {.block = {&scope, key, bytes.size(), block.place->write_id}, .into = {&into, 1}}};
    wire::FillIn(ops[0].lease, *block.place);
    EXPECT_TRUE(ports.at(block.tier)->Holds(ops[0].lease, ops[0].block));
    ports[block.tier]->Read(PointersTo(ops), Now() + Seconds(60));
    back.statuses.push_back(ops[0].status);
    EXPECT_TRUE(ops[0].status != Status::kOk || bytes == Payload(key, bytes.size())) << key;
  }
  return back;
}

Statuses Visitor::ReadAll(RawClient& line, const Names& keys) {
  Statuses statuses(keys.size());
  for (size_t answered = 0; answered < keys.size();) {
    const auto loans = line.Next<wire::Loans>();
    const wire::Return back = Read(loans, keys);
    if (!back.statuses.empty()) line.Send(back);
    auto read = back.statuses.begin();
    for (const auto& block : loans.blocks) {
      statuses.at(block.index) = block.place ? *read++ : block.status;
    }
    answered += loans.blocks.size();
  }
  return statuses;
}

void Visitor::Fill(const wire::Rooms& rooms, const Names& keys) {
  const Scope scope = ScopeAt(rooms.generation);
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::optional<wire::Place>& place = rooms.rooms.at(i).place;
    if (!place) continue;
    std::string bytes = Payload(keys[i], place->size);
    const Piece from{reinterpret_cast<std::byte*>(bytes.data()), bytes.size(), 0};
    std::vector<WriteOp> ops = {{.block = {&scope, keys[i], bytes.size(), place->write_id},
                                 .parent = i > 0 ? scope.DigestOf(keys[i - 1]) : Digest(),
                                 .from = {&from, 1}}};
    wire::FillIn(ops[0].lease, *place);
    ports.at(0)->Write(PointersTo(ops));
  }
}

void OwnerRig::Serve(std::vector<TierConfig> tiers) {
  config_.host.socket = socket();
  Open(std::move(tiers));
  std::vector<Seat> seats;
  seats.push_back(Seat::Take(socket(), 0600).value());
  owner_ = Owner::Serve(config_, pool_.lock(), std::make_shared<Seats>(std::move(seats))).value();
}

void OwnerRig::ServeCold(std::vector<TierConfig> tiers, const Names& keys, size_t size) {
  Open(tiers);
  ASSERT_THAT(Put(keys, size), AllAre(Status::kOk));
  ASSERT_TRUE(session_->Flush());
  Serve(std::move(tiers));
}

void OwnerRig::TearDown() {
  for (auto& [drive, faults] : faults_) {
    for (Gate* gate : {&faults.reads, &faults.writes, &faults.syncs}) gate->Open();
  }
  owner_ = nullptr;
  if (session_) {
    EXPECT_TRUE(Unpinned());
  }
}

uint64_t OwnerRig::Pinned() {
  uint64_t bytes = 0;
  for (const TierStats& tier : session_->GetStats().tiers) bytes += tier.pinned_bytes;
  return bytes;
}

}  // namespace kvtier
