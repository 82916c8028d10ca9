#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "object/directory/folders.h"
#include "object/object_store.h"

namespace kvtier {

/// Makes files appear whole: each is written as a draft beside its place, and then given its name.
/// Thread-safe. One serves one filesystem, since it remembers what that cannot do.
class Publisher {
 public:
  using Filler = std::function<SysResult<>(const Descriptor& draft)>;
  using Check = std::function<SysResult<>()>;

  /// With `direct`, drafts bypass the page cache. Dirty pages on a hard mount whose server is down
  /// would keep the process from exiting, and from starting a child.
  explicit Publisher(bool direct);

  /// False if it kept a file that was there. `still_wanted` is asked just before the file appears.
  SysResult<bool> Publish(const Descriptor& folder, const std::string& leaf, IfPresent if_present,
                          const Filler& fill, const Check& still_wanted);

  /// A leaf that no other file has had. What is left under one is tidied away in time.
  std::string NewDraftName();
  /// Whether a Publisher, on any host, chose this name.
  static bool IsDraft(std::string_view leaf);

 private:
  /// Ways to name a draft without replacing a file, best first. NFS lacks the first. The last is
  /// for filesystems without hard links; there the later of two racing writers wins.
  enum class Method : uint8_t { kRenameIfNew, kLink, kLookThenRename };

  /// Fails with EEXIST if the name is taken. The draft is gone if it succeeds.
  SysResult<> NameIfNew(const Descriptor& folder, const char* draft, const char* leaf);

  const uint64_t id_;
  const int draft_flags_;
  std::atomic<uint64_t> drafts_ = 0;
  std::atomic<Method> method_ = Method::kRenameIfNew;
};

}  // namespace kvtier
