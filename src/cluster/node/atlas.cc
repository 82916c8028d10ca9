#include "cluster/node/atlas.h"

#include <algorithm>
#include <utility>

#include "base/thread.h"

namespace kvtier::cluster {
namespace {

constexpr size_t kRecentEntries = 65536;
/// Far longer than a peer takes to report a block.
constexpr auto kReportLag = std::chrono::seconds(1);
constexpr auto kProbePause = std::chrono::milliseconds(200);
constexpr auto kLongestUnwanted = std::chrono::seconds(60);

Atlas::Replicas Answering(const Atlas::Replicas& all) {
  Atlas::Replicas some;
  std::ranges::copy_if(all, some.begin(),
                       [](const auto& contact) { return contact && !contact->silent; });
  return some;
}

}  // namespace

Atlas::Atlas(const Context& context)
    : context_(context), prober_(StartThread("kvtier-probe", [this] { Probe(); })) {}

Atlas::~Atlas() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

std::shared_ptr<Atlas::Contact> Atlas::ContactFor(const Peer& peer) {
  if (contacts_.size() > 2 * contacts_kept_) {
    std::erase_if(contacts_, [](const auto& entry) { return entry.second.expired(); });
    contacts_kept_ = contacts_.size();
  }
  std::weak_ptr<Contact>& known = contacts_[fmt::format("{} {}", peer.incarnation, peer.id)];
  std::shared_ptr<Contact> contact = known.lock();
  if (!contact) known = contact = std::make_shared<Contact>(peer);
  contact->wanted_at = Now();
  return contact;
}

Atlas::Entry* Atlas::Find(Digest digest) {
  for (Entries* entries : {&recent_, &older_}) {
    if (const auto found = entries->find(digest); found != entries->end()) return &found->second;
  }
  return nullptr;
}

void Atlas::Keep(Digest digest, Entry entry) {
  if (recent_.size() >= kRecentEntries) {
    std::swap(recent_, older_);
    recent_.clear();
  }
  recent_.insert_or_assign(digest, std::move(entry));
}

std::vector<Atlas::Replicas> Atlas::Recall(std::span<const Digest> digests) {
  std::vector<Replicas> all(digests.size());
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; i < digests.size(); ++i) {
    if (const Entry* entry = Find(digests[i]); entry != nullptr)
      all[i] = Answering(entry->replicas);
  }
  return all;
}

std::vector<Atlas::Replicas> Atlas::Learn(std::span<const Digest> digests,
                                          const Locations& locations) {
  std::vector<Replicas> all(digests.size());
  const TimePoint now = Now();
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<Contact>> contacts;
  contacts.reserve(locations.peers.size());
  for (const Peer& peer : locations.peers) contacts.push_back(ContactFor(peer));
  for (size_t i = 0; i < digests.size(); ++i) {
    Replicas replicas;
    for (size_t rank = 0; rank < replicas.size(); ++rank) {
      if (const uint16_t peer = locations.blocks[i][rank]; peer != Locations::kNone)
        replicas[rank] = contacts[peer];
    }
    all[i] = Answering(replicas);
    if (replicas.front()) {
      Keep(digests[i], {std::move(replicas)});
    } else if (Entry* known = Find(digests[i]); known != nullptr) {
      if (now - known->sent_at > kReportLag) *known = {};
      all[i] = Answering(known->replicas);
    }
  }
  return all;
}

void Atlas::NoteSent(const Peer& peer, std::span<const Digest> digests) {
  const std::scoped_lock lock(mutex_);
  const Entry entry{{ContactFor(peer)}, Now()};
  for (const Digest& digest : digests) Keep(digest, entry);
}

void Atlas::Forget(std::span<const Digest> digests) {
  const std::scoped_lock lock(mutex_);
  for (const Digest& digest : digests) {
    recent_.erase(digest);
    older_.erase(digest);
  }
}

void Atlas::NoteSilent(const Peer& peer) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Contact> contact = ContactFor(peer);
  if (contact->silent.exchange(true)) return;
  silent_.push_back(contact);
  changed_.notify_all();
}

bool Atlas::AnySilent(std::span<const Peer> peers) {
  const std::scoped_lock lock(mutex_);
  return !silent_.empty() && std::ranges::any_of(peers, [&](const Peer& peer) {
    return ContactFor(peer)->silent.load();
  });
}

std::vector<std::string> Atlas::SilentIds() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> ids;
  ids.reserve(silent_.size());
  for (const auto& contact : silent_) ids.push_back(contact->peer.id);
  return ids;
}

void Atlas::Probe() {
  // Its own, so that dead peers hold up none of the threads that calls use.
  std::unique_ptr<WorkerPool> workers;
  for (std::unique_lock lock(mutex_); !stopping_;) {
    changed_.wait(lock, [&] { return stopping_ || !silent_.empty(); });
    const std::vector<std::shared_ptr<Contact>> probed = silent_;
    lock.unlock();
    std::vector<uint8_t> settled(probed.size());
    Survive("probing peers", [&] {
      if (!workers && !probed.empty()) workers = net::MakePeerWorkers();
      if (!workers) return;
      workers->ParallelFor(probed.size(), [&](size_t i) {
        settled[i] = Now() - probed[i]->wanted_at.load() > kLongestUnwanted ||
                             context_.IsAlive(probed[i]->peer)
                         ? 1
                         : 0;
      });
    });
    lock.lock();
    for (size_t i = 0; i < probed.size(); ++i) {
      if (settled[i] == 0) continue;
      probed[i]->silent = false;
      std::erase(silent_, probed[i]);
    }
    changed_.wait_for(lock, kProbePause, [&] { return stopping_; });
  }
}

}  // namespace kvtier::cluster
