#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <span>
#include <unordered_set>

#include "base/task_queue.h"
#include "cluster/node/bookmark.h"
#include "cluster/node/context.h"

namespace kvtier::cluster {

/// Carries removals and clears across the cluster. The node that makes one tells every other
/// itself, and so knows whom it did not reach. The master keeps it for those that are away.
/// Thread-safe.
class Purger {
 public:
  /// `quiesce` is called after each removal here. It waits for copies that are on their way to
  /// other nodes, and says whether there were any.
  Purger(const Context& context, std::function<bool(std::span<const Digest>, Deadline)> quiesce);

  /// As in Remote.
  Result<> Remove(ScopeStamp stamp, std::span<const Digest> digests, std::span<uint8_t> found,
                  Deadline deadline);
  Result<> Clear(uint64_t scope_id, Deadline deadline);
  Result<> ExchangeGenerations(Deadline deadline);

  /// Does what a peer's kRemove or kClear asks.
  Answer Obey(const Question& question, Deadline deadline);
  /// See Announcer::Hooks.
  Result<> CatchUp(const Receipt& receipt, bool now);

 private:
  /// The other nodes that hold blocks.
  Result<std::vector<Peer>> Others(Deadline deadline) const;
  /// Fails, naming them, if some peers did not do it. Those are taken off the list.
  Result<> TellAll(std::vector<Peer>& peers, const Question& question, Deadline deadline,
                   const std::function<void(const Answer&)>& heard) const;
  Result<> RemoveSome(std::vector<Peer>& peers, const Question& question, std::span<uint8_t> found,
                      Deadline deadline);
  /// `asked_soon` says that this node is in the cluster, so the remover will tell it too.
  Result<> ApplyLog(LogPlace last, bool asked_soon, Deadline deadline);
  /// Tells the log of this epoch what earlier ones held.
  Result<> Remind(uint64_t epoch, Deadline deadline);
  /// Goes back in the log if a tier has come that lacks some of it.
  Result<> NoticeLateTiers(Deadline deadline);
  /// These need `mutex_`.
  Result<> Apply(ScopeStamp stamp, std::span<const Digest> digests, std::span<uint8_t> found,
                 Deadline deadline);
  Result<> Apply(const Backlog& backlog, bool asked_soon, Deadline deadline);
  Result<> DropScopes(std::span<const uint64_t> ids, Deadline deadline);
  void NoteApplied(const Question& removal, Deadline deadline);

  const Context& context_;
  const std::function<bool(std::span<const Digest>, Deadline)> quiesce_;
  /// Held while a removal or a clear is applied, so that none is applied after its call has
  /// returned.
  std::mutex mutex_;
  Bookmark bookmark_;
  std::atomic<size_t> skipped_tiers_;
  /// Found here for the log, which can outrun the remover's own question.
  std::unordered_set<Digest, Digest::Hash> unreported_;
  std::atomic<bool> queued_ = false;
  TaskQueue follower_{"kvtier-purge", 1};
};

}  // namespace kvtier::cluster
