#pragma once

#include <cstdint>
#include <memory>

#include "base/task_queue.h"
#include "net/dialer.h"

namespace kvtier::net {

/// What the calls of one transport share.
struct Fleet {
  Fleet(Dialer::Dial dial, std::shared_ptr<Tokens> tokens, size_t max_idle, uint32_t its_streams)
      : streams(its_streams), dialer(std::move(dial), std::move(tokens), max_idle) {}

  const uint32_t streams;
  Dialer dialer;
  TaskQueue threads{"kvtier-stream", 64};
};

/// The streams of one call. The caller's thread is the first, and others join as they are asked
/// for. One that cannot connect is not missed, and is not waited for. Thread-safe.
class Crew {
 public:
  /// `work` runs on every stream at once, and takes its share from the call's backlog.
  Crew(Fleet& fleet, const Peer& peer, Deadline deadline, Dialer::Work work);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  /// Returns the first error, once no stream is at work.
  Result<> Run();
  /// Adds streams, if the backlog is worth more than there are.
  void Recruit(uint64_t backlog_bytes, size_t backlog_items);
  /// Whether a stream has failed, so that the others need start nothing new.
  [[nodiscard]] bool failed() const;
  /// How much of the backlog a stream should take at a time, so that all finish together.
  [[nodiscard]] uint64_t ShareOf(uint64_t backlog_bytes) const;

 private:
  struct State;
  void Dismiss();

  const std::shared_ptr<State> state_;
};

}  // namespace kvtier::net
