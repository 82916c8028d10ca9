// Guests who come through the tenants' socket.

#include <unistd.h>

#include "support/owner_rig.h"

namespace kvtier::stranger_test {
namespace {

using testing::HasSubstr;

constexpr size_t kBlock = 64 * kKiB;
constexpr std::string_view kToken = "0123456789abcdef";

/// Tenant "a" has a token, "b" has this user, and "c" has neither.
class Stranger : public OwnerRig {
 protected:
  Stranger() {
    WriteAll(root_ / "token", kToken);
    const std::map<std::string, uint64_t> quota = {{"dram", kMiB}, {"disk", 4 * kMiB}};
    config_.host.tenant_socket = door_;
    config_.host.tenants = {{.name = "a", .quota_bytes = quota, .token_file = root_ / "token"},
                            {.name = "b", .quota_bytes = quota, .uids = {geteuid()}},
                            {.name = "c", .quota_bytes = quota}};
  }
  void SetUp() override { Serve({MemoryTier(4 * kMiB)}); }

  std::string RefusalOf(const wire::Hello& hello) {
    RawClient peer(door_);
    std::string message = peer.Greet<wire::Refusal>(hello).error.message;
    EXPECT_TRUE(peer.HungUp());
    return message;
  }

  const std::filesystem::path door_ = root_ / "tenants";
  const wire::Hello a_{.tenant = "a", .token = kToken, .name_space = "test"};
  const wire::Hello b_{.tenant = "b", .name_space = "test"};
  const Names keys_ = Chain("k", 4);
};

TEST_F(Stranger, MustProveItsTenantAndLearnsNothingFromARefusal) {
  const std::string words = RefusalOf({.tenant = "nobody"});
  EXPECT_EQ(RefusalOf({}), words);
  EXPECT_EQ(RefusalOf({.tenant = "a"}), words);
  EXPECT_EQ(RefusalOf({.tenant = "a", .token = "0123456789abcdeF"}), words);
  EXPECT_EQ(RefusalOf({.tenant = "a", .token = kToken.substr(0, 15)}), words);
  EXPECT_EQ(RefusalOf({.tenant = "c"}), words);
  EXPECT_EQ(RefusalOf({.tenant = "c", .token = kToken}), words);
  Reception& reception = owner_->reception();
  EXPECT_TRUE(reception.Admit(a_, geteuid() + 1, true));
  EXPECT_FALSE(reception.Admit(b_, geteuid() + 1, true));
  EXPECT_FALSE(reception.Admit(a_, geteuid() + 1, false)) << "at the owner's own socket";
}

TEST_F(Stranger, IsGivenNoTierAndNoSettings) {
  Visitor visitor(door_, b_);
  visitor.anchor.Ask<wire::Done>(wire::Ping());
  EXPECT_TRUE(visitor.anchor.channel().TakeDescriptors().empty());
  const wire::Welcome& welcome = visitor.welcome;
  EXPECT_EQ(welcome.tiers + welcome.offer_bytes + welcome.memory_bytes, 0);
  EXPECT_TRUE(welcome.settings.empty() && welcome.folders.empty());
}

TEST_F(Stranger, CannotBorrowThePoolsMemory) {
  const Visitor visitor(door_, a_);
  EXPECT_THAT(visitor.Line().Put(keys_, kBlock), AllAre(Status::kOk));
  const auto ends = [&](const auto& request) {
    RawClient line = visitor.Line();
    line.Send(request);
    return line.HungUp() && Pinned() == 0;
  };
  EXPECT_TRUE(ends(BorrowOf(keys_, kBlock)));
  EXPECT_TRUE(ends(OfferOf({"new"}, kBlock)));
  EXPECT_TRUE(ends(wire::View{{"k0"}}));
  EXPECT_TRUE(ends(wire::Reserve{{"new"}, {1}}));
  EXPECT_TRUE(ends(wire::Commit{{1}}));
  EXPECT_THAT(visitor.Line().Get(keys_, kBlock), AllAre(Status::kOk));
}

TEST_F(Stranger, CannotJoinAnothersGuest) {
  const Visitor other(door_, a_);
  const Visitor trusted(socket(), b_);
  const Visitor owners(socket());
  for (const Visitor* each : {&other, &trusted, &owners}) {
    EXPECT_THAT(RefusalOf({each->welcome.guest, "b"}), HasSubstr("earlier owner"));
  }
  EXPECT_THAT(RefusalOf({other.welcome.guest, "a"}), HasSubstr("does not accept"));
}

TEST_F(Stranger, CannotReadProbeRemoveEvictOrCountAnothersBlocks) {
  for (const char* tenant : {"", "a"}) {
    As(tenant);
    Put(keys_, kBlock);
  }
  const Visitor visitor(door_, b_);
  RawClient line = visitor.Line();
  const wire::KeyList keys = Views(keys_);
  EXPECT_THAT(line.Get(keys_, kBlock), AllAre(Status::kMiss));
  EXPECT_THAT(line.Ask<wire::Numbers>(wire::Lookup{keys}).values, testing::ElementsAre(0));
  EXPECT_EQ(line.Ask<wire::Numbers>(wire::Measure{keys}).values, std::vector<uint64_t>(4));
  EXPECT_THAT(line.Ask<wire::Outcomes>(wire::Find{keys}).statuses, AllAre(Status::kMiss));
  EXPECT_THAT(line.Ask<wire::Outcomes>(wire::Remove{keys, kAmpleNs}).statuses,
              AllAre(Status::kMiss));
  EXPECT_FALSE(line.Ask<wire::Verdict>(wire::Clear{kAmpleNs}).error);
  for (size_t i = 0; i < 10; ++i) line.Put(Chain("flood", 8, 8 * i), kBlock);

  const auto stats = line.Ask<Stats>(wire::GetStats());
  EXPECT_EQ(stats.puts, 80);
  EXPECT_EQ(stats.clients + stats.tiers.size(), 0);
  ASSERT_EQ(stats.tenants.size(), 1);
  EXPECT_EQ(stats.tenants[0].name, "b");
  EXPECT_EQ(stats.tenants[0].tiers.at(0).used_bytes, kMiB);
  for (const char* tenant : {"", "a"}) {
    As(tenant);
    EXPECT_EQ(Hits(keys_, kBlock), 4);
  }
}

TEST_F(Stranger, NeverSeesBytesFromADriveThatFailVerification) {
  std::atomic<bool> lying = false;
  FaultsOf().transfer = [&](const IoRequest& request, Device& real) {
    const int64_t moved = real.Transfer(request);
    for (const iovec& vector : request.vectors) {
      // Frames are left whole, so that the payload is believed to be worth reading.
      if (lying && vector.iov_len >= kBlock) std::memset(vector.iov_base, 'S', vector.iov_len);
    }
    return moved;
  };
  for (const auto& tiers : {std::vector{Disk()}, std::vector{MemoryTier(4 * kMiB), Disk()}}) {
    owner_ = nullptr;
    Open(tiers);
    As("a");
    Put({"good", "bad"}, kBlock);
    ASSERT_TRUE(session_->Flush());
    Serve(tiers);
    const Visitor visitor(door_, a_);
    RawClient line = visitor.Line();
    EXPECT_THAT(line.Get({"good"}, kBlock), AllAre(Status::kOk));
    lying = true;
    const Mapping buffer = line.NewBuffer(kBlock);
    EXPECT_THAT(line.Ask<wire::Outcomes>(BufferedGetOf({"bad"}, kBlock)).statuses,
                AllAre(Status::kCorrupt));
    EXPECT_EQ(std::count(buffer.data(), buffer.data() + kBlock, std::byte{0}), kBlock);
    lying = false;
  }
  owner_ = nullptr;
  session_ = nullptr;
}

TEST_F(Stranger, HasALimitOnItsConnections) {
  const Visitor visitor(door_, a_);
  std::vector<RawClient> lines;
  while (lines.size() < 255) lines.push_back(visitor.Line());
  EXPECT_THAT(RefusalOf(a_), HasSubstr("256 connections"));
  EXPECT_THAT(Visitor(door_, b_).Line().Put(keys_, kBlock), AllAre(Status::kOk));
  lines.pop_back();
  EXPECT_TRUE(Eventually([&] { return owner_->reception().Admit(a_, 0, true).has_value(); }));
}

TEST_F(Stranger, HasALimitOnItsBuffers) {
  const Visitor visitor(door_, a_);
  RawClient first = visitor.Line();
  RawClient second = Visitor(door_, a_).Line();
  EXPECT_THAT(first.Ask<wire::Refusal>(wire::NewBuffer{kGiB + 1}).error.message,
              HasSubstr("1024 MiB"));
  first.NewBuffer(kGiB);
  second.Ask<wire::Refusal>(wire::NewBuffer{1});
  Visitor(door_, b_).Line().NewBuffer(kGiB);
  const Mapping smaller = first.NewBuffer(kGiB / 2);
  second.NewBuffer(kGiB / 2);
  EXPECT_NE(ftruncate(smaller.descriptor(), 0), 0) << "the owner would die of SIGBUS";
}

TEST_F(Stranger, HasALimitOnItsNamespaces) {
  const auto admits = [&](wire::Hello hello, std::string_view name_space) {
    hello.name_space = name_space;
    return owner_->reception().Admit(hello, geteuid(), true).has_value();
  };
  for (const std::string& name : Chain("n", 4096)) ASSERT_TRUE(admits(a_, name));
  EXPECT_THAT(RefusalOf(a_), HasSubstr("4096 namespaces"));
  EXPECT_TRUE(admits(a_, "n7"));
  EXPECT_TRUE(admits(b_, "test"));
}

TEST_F(Stranger, WhoNeverGreetsKeepsNeitherTheOwnersUserOutNorTheOwnerFromStopping) {
  std::vector<RawClient> silent;
  while (silent.size() < 65) silent.emplace_back(door_);
  EXPECT_TRUE(silent.back().HungUp());
  EXPECT_THAT(Visitor(socket()).Line().Put(keys_, kBlock), AllAre(Status::kOk));
  owner_ = nullptr;
  EXPECT_TRUE(silent.front().HungUp());
}

TEST_F(Stranger, WhoReadsNoRepliesCannotKeepTheOwnerFromStopping) {
  Visitor visitor(door_, a_);
  RawClient line = visitor.Line();
  const auto flood = [](RawClient& peer, const auto& request) {
    while (peer.channel().Send(request, Now() + Seconds(0.1))) {
    }
  };
  flood(visitor.anchor, wire::Ping());
  flood(line, wire::GetStats());
  owner_ = nullptr;
  EXPECT_FALSE(exists(door_));
}

}  // namespace
}  // namespace kvtier::stranger_test
