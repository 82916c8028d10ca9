#include "kvtier/store.h"

#include <poll.h>

#include <future>
#include <set>
#include <thread>

#include "support/rig.h"

namespace kvtier {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

BufferList BufferOf(const std::string& bytes) {
  BufferList buffers;
  buffers.Add(bytes.data(), bytes.size());
  return buffers;
}

class PublicStore : public Rig {
 protected:
  PublicStore() { config_.tiers = {MemoryTier(8 * kMiB), Disk()}; }

  Store OpenStore(std::string_view name = "") {
    return Store::Open(config_, Namespace(name)).value();
  }

  const std::vector<std::string_view> key_ = {"key"};
  const std::string bytes_ = Payload("key", 100000);
  std::string out_ = std::string(bytes_.size(), '\0');
};

TEST_F(PublicStore, FlushesWhenItIsDestroyed) {
  ASSERT_TRUE(OpenStore().Put(key_, BufferOf(bytes_)));
  EXPECT_THAT(OpenStore().Get(key_, BufferOf(out_)).value(), AllAre(Status::kOk));
  EXPECT_EQ(out_, bytes_);
}

TEST_F(PublicStore, SharesItsTiersWithOtherNamespacesButNotItsBlocks) {
  Store first = OpenStore("first");
  Store second = OpenStore("second");
  ASSERT_TRUE(first.Put(key_, BufferOf(bytes_)));
  EXPECT_EQ(second.Lookup(key_), 0);
  ASSERT_TRUE(second.Put(key_, BufferOf(bytes_)));
  EXPECT_EQ(second.GetStats()->tiers[0].blocks, 2);
  ASSERT_TRUE(OpenStore("first").Clear());
  EXPECT_EQ(first.Lookup(key_), 0);
  EXPECT_EQ(second.Lookup(key_), 1);
}

TEST_F(PublicStore, IsNeverLockedOutByAnotherThreadThatIsOpeningOrClosingTheSameConfig) {
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 20; ++i) EXPECT_EQ(OpenStore().GetStats()->tiers[1].state, "ready");
    });
  }
}

TEST(Namespace, NeverEncodesTwoDifferentThingsAlike) {
  const std::set<std::string> encodings = {
      Namespace("").encoded(),
      Namespace("f").encoded(),
      Namespace::FromFields({}).encoded(),
      Namespace::FromFields({{"a", "bc"}}).encoded(),
      Namespace::FromFields({{"ab", "c"}}).encoded(),
      Namespace::FromFields({{"a", "b"}, {"c", "d"}}).encoded(),
      Namespace::FromFields({{"a", "b,1:c=1:d"}}).encoded()};
  EXPECT_EQ(encodings.size(), 7);
}

TEST_F(PublicStore, RefusesMisuseAndSaysWhy) {
  Store store = OpenStore();
  const std::string long_key(kMaxKeyBytes + 1, 'k');
  EXPECT_THAT(store.Lookup(Views({long_key})).error().message, HasSubstr("1025 bytes"));
  EXPECT_THAT(store.Put(key_, BufferList()).error().message, HasSubstr("buffers"));
  EXPECT_THAT(store.Put(key_, BufferOf("")).error().message, HasSubstr("0 bytes"));
  BufferList overlapping = BufferOf(out_);
  overlapping.AppendAt(5, out_.data(), 1);
  EXPECT_THAT(store.GetRanges(key_, overlapping).error().message, HasSubstr("overlap"));
  BufferList gpu(MemoryKind::kGpu);
  gpu.Add(out_.data(), 1);
  EXPECT_THAT(store.Get(key_, gpu).error().message, HasSubstr("GPU"));
  ASSERT_TRUE(store.Close());
  EXPECT_EQ(store.Lookup(key_).error().code, ErrorCode::kClosed);
}

TEST_F(PublicStore, DoesNotSpliceTwoWritesOfAKey) {
  Store store = OpenStore();
  ASSERT_TRUE(store.Put(key_, BufferOf(bytes_)));
  const std::string part(10, '\0');
  std::vector<uint64_t> write_ids(1);
  EXPECT_THAT(store.GetRanges(key_, BufferOf(part), write_ids).value(), AllAre(Status::kOk));
  ASSERT_TRUE(store.Close());
  store = OpenStore();
  EXPECT_THAT(store.GetRanges(key_, BufferOf(part), write_ids).value(), AllAre(Status::kOk));
  ASSERT_TRUE(store.Remove(key_) && store.Put(key_, BufferOf(bytes_)));
  EXPECT_THAT(store.GetRanges(key_, BufferOf(part), write_ids).value(), AllAre(Status::kMiss));
}

TEST_F(PublicStore, AViewOutlivesRemovalAndTheStoreWithoutHoldingTheDirectory) {
  Store store = OpenStore();
  auto reservations = store.Reserve(key_, std::vector<uint64_t>{bytes_.size()}).value();
  const std::byte* place = reservations[0].bytes().data();
  std::memcpy(reservations[0].bytes().data(), bytes_.data(), bytes_.size());
  EXPECT_EQ(store.Lookup(key_), 0);
  EXPECT_THAT(store.Commit(reservations).value(), AllAre(Status::kOk));
  const auto views = store.Pin(key_).value();
  EXPECT_EQ(views[0].bytes().data(), place);
  ASSERT_TRUE(store.Remove(key_) && store.Put(key_, BufferOf(out_)) && store.Close());
  EXPECT_TRUE(std::ranges::equal(views[0].bytes(), std::as_bytes(std::span(bytes_))));
  EXPECT_EQ(OpenStore().GetStats()->tiers[1].state, "ready");
}

TEST_F(PublicStore, SignalsItsEventFdExactlyWhileThereIsSomethingToPoll) {
  Store store = OpenStore();
  pollfd event{store.EventFd().value(), POLLIN, 0};
  EXPECT_EQ(poll(&event, 1, 0), 0);
  const Ticket ticket = store.SubmitPut(key_, BufferOf(bytes_)).value();
  ASSERT_EQ(poll(&event, 1, 60000), 1);
  EXPECT_THAT(store.Poll().value(), ElementsAre(testing::Field(&Completion::ticket, ticket)));
  EXPECT_EQ(poll(&event, 1, 0), 0);
  EXPECT_FALSE(store.Wait(ticket));
  EXPECT_THAT(store.Wait(store.SubmitGet(key_, BufferOf(out_)).value())->statuses,
              AllAre(Status::kOk));
  EXPECT_EQ(out_, bytes_);
}

TEST_F(PublicStore, CloseFinishesSubmittedRequestsAndEndsAPoll) {
  Store store = OpenStore();
  auto polling = std::async([&] {
    while (store.Poll(std::chrono::hours(1))) {
    }
  });
  const Names keys = Chain("k", 200);
  for (const std::string& key : keys) ASSERT_TRUE(store.SubmitPut(Views({key}), BufferOf(bytes_)));
  ASSERT_TRUE(store.Close());
  polling.get();
  EXPECT_EQ(OpenStore().Lookup(Views(keys)), 200);
}

}  // namespace
}  // namespace kvtier
