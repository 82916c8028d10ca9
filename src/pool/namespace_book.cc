#include "pool/namespace_book.h"

#include <algorithm>

namespace kvtier {
namespace {

constexpr size_t kMaxNamespacePages = 1024;

}  // namespace

std::shared_ptr<NamespaceBook::Page> NamespaceBook::Open(const Scope& scope) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = std::ranges::find(pages_, scope.stamp().id, &Page::scope_id);
      known != pages_.end()) {
    std::rotate(known, known + 1, pages_.end());
    return pages_.back();
  }
  auto page = std::make_shared<Page>();
  page->scope_id = scope.stamp().id;
  page->tenant = scope.tenant();
  page->name_space = scope.name_space();
  // No store has the empty namespace. The owner uses it for its own chores.
  if (scope.name_space().empty()) return page;
  if (pages_.size() == kMaxNamespacePages) {
    const auto closed = std::ranges::find(pages_, 1, &std::shared_ptr<Page>::use_count);
    if (closed == pages_.end()) return page;
    pages_.erase(closed);
  }
  return pages_.emplace_back(std::move(page));
}

std::vector<std::shared_ptr<const NamespaceBook::Page>> NamespaceBook::All() {
  const std::scoped_lock lock(mutex_);
  return {pages_.begin(), pages_.end()};
}

}  // namespace kvtier
