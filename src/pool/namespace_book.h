#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "block/identity.h"
#include "pool/tally.h"

namespace kvtier {

/// The namespaces that have been opened in a pool, and the outcomes of their calls. Thread-safe.
class NamespaceBook {
 public:
  struct Page {
    uint64_t scope_id = 0;
    std::string tenant;
    std::string name_space;
    Tally tally{};
  };

  /// When it is full, it forgets the namespace that was opened longest ago, of those that are
  /// closed. If none is, the new page is left out of the book.
  std::shared_ptr<Page> Open(const Scope& scope);
  std::vector<std::shared_ptr<const Page>> All();

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<Page>> pages_;  // In the order that they were last opened.
};

/// Counts a session's calls for itself, its tenant and its namespace.
class SessionTally {
 public:
  SessionTally(Tally& tenant, std::shared_ptr<NamespaceBook::Page> page)
      : tenant_(tenant), page_(std::move(page)) {}

  void CountLookup(uint64_t keys, uint64_t hits) {
    for (Tally* tally : {&own_, &tenant_, &page_->tally}) tally->CountLookup(keys, hits);
  }
  void CountReads(std::span<const Status> statuses, uint64_t bytes = 0) {
    for (Tally* tally : {&own_, &tenant_, &page_->tally}) tally->CountReads(statuses, bytes);
  }
  void CountWrites(std::span<const Status> statuses, uint64_t bytes = 0) {
    for (Tally* tally : {&own_, &tenant_, &page_->tally}) tally->CountWrites(statuses, bytes);
  }

  [[nodiscard]] const Tally& own() const { return own_; }

 private:
  Tally own_;
  Tally& tenant_;
  const std::shared_ptr<NamespaceBook::Page> page_;
};

}  // namespace kvtier
