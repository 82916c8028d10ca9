#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "host/client/attachment.h"
#include "host/owner.h"
#include "pool/backend.h"

namespace kvtier {

/// A store's part in its host's pool, which changes: it owns the pool, or is attached to the owner,
/// or runs uncached until it can be one of those. Once it owns the pool, it stays the owner.
class Member final : public Backend {
 public:
  /// Fails for a config that is wrong, or that no tier can be opened for.
  static Result<std::shared_ptr<Member>> Join(const Config& config, std::string name_space,
                                              Owner::Watcher watcher = nullptr);
  ~Member() override;

  size_t Lookup(Keys keys) override;
  Statuses Find(Keys keys, Probe probe) override;
  Statuses Get(Keys keys, Buffers buffers, ReadMode mode, std::span<uint64_t> write_ids,
               Deadline deadline) override;
  Statuses Put(Keys keys, Buffers buffers, const Lineage& lineage, Deadline deadline) override;
  void Warm(Keys keys, const std::atomic<bool>& stop) override;
  std::vector<Loan> PinInPlace(Keys keys) override;
  std::vector<Loan> ReserveInPlace(Keys keys, std::span<const uint64_t> sizes,
                                   const Lineage& lineage) override;
  Statuses Commit(std::span<const std::unique_ptr<Hold>> holds, Deadline deadline) override;
  Statuses Remove(Keys keys, Deadline deadline) override;
  Result<> Clear(Deadline deadline) override;
  Result<> Flush() override;
  Stats GetStats() override;

  /// Flush(), except that an attached store with nothing of its own to flush waits for no one.
  Result<> FlushBeforeClosing();

 private:
  enum class Patience : uint8_t {
    kHandover,  ///< Waits only just after an owner has gone, when another is about to take over.
    kOneCall,   ///< Also waits for a silent owner, as long as a call may take.
  };

  Member(const Config& config, Link::Identity identity, Owner::Watcher watcher);

  /// One try to own or attach. `lasting` is set if trying again would not help.
  Result<> Seek(Deadline deadline, bool& lasting);
  Result<> Attach(Deadline deadline);
  /// Watches the owner, and seeks another when it goes.
  void Tend();
  /// Gives the attachment whose owner has gone.
  std::shared_ptr<Attachment> Retire();

  /// Null if there is no owner to be had.
  std::shared_ptr<Attachment> AwaitOwner(Deadline deadline, Patience patience);
  /// Calls `call` with a Backend, and again if that one's owner goes meanwhile. With none, it
  /// returns what `otherwise` does.
  template <typename Call, typename Otherwise>
  auto Through(Deadline deadline, Patience patience, Call call, Otherwise otherwise, int tries = 3);
  tl::unexpected<Error> FailDetached();
  Result<> SettleOldOwners();

  const Config config_;
  const Link::Identity identity_;
  const Owner::Watcher watcher_;
  TimePoint last_start_;  // Of `kvtier serve`.

  std::shared_ptr<Owner> owner_;
  std::unique_ptr<Session> session_;
  std::atomic<Session*> own_ = nullptr;  // Set after those two.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<Attachment> attachment_;
  TimePoint lost_at_;
  std::string notice_;
  std::vector<std::shared_ptr<Ledger>> old_ledgers_;
  bool stopping_ = false;
  std::jthread tender_;
};

}  // namespace kvtier
