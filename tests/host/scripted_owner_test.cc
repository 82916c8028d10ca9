// A store whose owner is played by the test, to say what no real one does on demand.

#include <future>

#include "base/unix_socket.h"
#include "host/member.h"
#include "support/owner_rig.h"

namespace kvtier {
namespace {

class ScriptedOwner : public Rig {
 protected:
  void SetUp() override {
    const Config config{.timeouts = {.call_s = 60},
                        .host = {.socket = root_ / "socket", .attach_only = true}};
    listener_ = Listen(config.host.socket, 0600).value();
    auto joined = std::async(std::launch::async, [&] { return Member::Join(config, "").value(); });
    anchor_ = Greet(wire::Welcome{.guest = 1, .memory_bytes = UINT64_MAX});
    member_ = joined.get();
  }

  void TearDown() override {
    listener_ = {};
    member_ = nullptr;
    Rig::TearDown();
  }

  wire::Channel NextConnection() {
    Descriptor socket;
    EXPECT_TRUE(Eventually([&] { return static_cast<bool>(socket = Accept(listener_)); }));
    return {std::move(socket), false};
  }

  template <typename Message>
  void Expect(wire::Channel& channel) {
    const std::optional<wire::Packet> packet = channel.Receive(patience_);
    EXPECT_TRUE(packet && packet->Is<Message>());
  }

  template <typename Answer>
  wire::Channel Greet(const Answer& answer) {
    wire::Channel channel = NextConnection();
    Expect<wire::Versions>(channel);
    Expect<wire::Hello>(channel);
    channel.Send(answer, patience_);
    return channel;
  }

  const Deadline patience_ = Now() + std::chrono::seconds(60);
  Descriptor listener_;
  std::optional<wire::Channel> anchor_;
  std::shared_ptr<Member> member_;
};

TEST_F(ScriptedOwner, ALossThatIsReportedJustAsTheOwnerGoesFailsTheFlush) {
  auto flushed = std::async(std::launch::async, [&] { return member_->Flush(); });
  wire::Channel line = Greet(wire::Done());
  Expect<wire::Flush>(line);
  anchor_.reset();
  NextConnection();  // The store has noticed, and looks for a successor.
  line.Send(wire::Verdict{Error{ErrorCode::kIo, "blocks were lost"}, 1}, patience_);
  const Result<> outcome = flushed.get();
  ASSERT_FALSE(outcome);
  EXPECT_EQ(outcome.error().message, "blocks were lost");
}

TEST_F(ScriptedOwner, ASizeThatNoBlockHasIsAMissAndTakesNoMemory) {
  const Names keys = {"k"};
  auto loans = std::async(std::launch::async, [&] { return member_->Pin(Views(keys)); });
  wire::Channel line = Greet(wire::Done());
  Expect<wire::Measure>(line);
  line.Send(wire::Numbers{{uint64_t{1} << 60}}, patience_);
  EXPECT_FALSE(line.Receive(patience_));
  anchor_.reset();
  EXPECT_EQ(loans.get().at(0).status, Status::kMiss);
}

}  // namespace
}  // namespace kvtier
