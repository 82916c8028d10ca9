#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "cluster/node/context.h"

namespace kvtier::cluster {

/// Where blocks were last heard to be, and which peers do not answer. It saves a get the question
/// that its lookup has just asked, and keeps reads going while no master is up. Thread-safe.
class Atlas {
 public:
  struct Contact {
    explicit Contact(Peer its_peer) : peer(std::move(its_peer)) {}

    const Peer peer;
    std::atomic<bool> silent = false;
    std::atomic<TimePoint> wanted_at{};
  };
  /// The best first, and then nulls.
  using Replicas = std::array<std::shared_ptr<Contact>, Locations::kMaxReplicas>;

  explicit Atlas(const Context& context);
  Atlas(const Atlas&) = delete;
  Atlas& operator=(const Atlas&) = delete;
  ~Atlas();

  /// These two leave out silent peers.
  std::vector<Replicas> Recall(std::span<const Digest> digests);
  /// Takes the master's answer. It may not know yet of a put that this node has just sent.
  std::vector<Replicas> Learn(std::span<const Digest> digests, const Locations& locations);
  void NoteSent(const Peer& peer, std::span<const Digest> digests);
  void Forget(std::span<const Digest> digests);

  /// It is probed until it answers, or is no longer wanted.
  void NoteSilent(const Peer& peer);
  /// Whether one of these very runs is. A node that has restarted is not.
  bool AnySilent(std::span<const Peer> peers);
  std::vector<std::string> SilentIds();

 private:
  struct Entry {
    Replicas replicas;
    TimePoint sent_at;
  };
  using Entries = std::unordered_map<Digest, Entry, Digest::Hash>;

  /// These need the mutex.
  std::shared_ptr<Contact> ContactFor(const Peer& peer);
  Entry* Find(Digest digest);
  void Keep(Digest digest, Entry entry);

  void Probe();

  const Context& context_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Entries recent_;
  Entries older_;  // Dropped whole when `recent_` is full.
  std::map<std::string, std::weak_ptr<Contact>> contacts_;
  size_t contacts_kept_ = 0;
  std::vector<std::shared_ptr<Contact>> silent_;
  bool stopping_ = false;
  std::jthread prober_;
};

}  // namespace kvtier::cluster
