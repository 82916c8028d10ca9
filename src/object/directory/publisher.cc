#include "object/directory/publisher.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "base/error.h"
#include "base/random.h"

namespace kvtier {
namespace {

constexpr std::string_view kDraftPrefix = ".draft-";
constexpr size_t kDraftDigits = 32;

SysResult<> Rename(const Descriptor& folder, const char* from, const char* to, unsigned flags = 0) {
  if (renameat2(folder.get(), from, folder.get(), to, flags) != 0) return Errno();
  return {};
}

SysResult<struct statx> InspectAfresh(const Descriptor& folder, const char* leaf) {
  KVTIER_TRY(Refresh(folder));
  return Inspect(folder, leaf, AT_STATX_SYNC_AS_STAT);
}

}  // namespace

Publisher::Publisher(bool direct)
    : id_(RandomId()), draft_flags_(O_WRONLY | O_CREAT | (direct ? O_DIRECT : 0)) {}

std::string Publisher::NewDraftName() {
  return fmt::format("{}{:016x}{:016x}", kDraftPrefix, id_, drafts_++);
}

bool Publisher::IsDraft(std::string_view leaf) {
  return leaf.starts_with(kDraftPrefix) && leaf.size() == kDraftPrefix.size() + kDraftDigits &&
         leaf.find_first_not_of("0123456789abcdef", kDraftPrefix.size()) == std::string_view::npos;
}

SysResult<bool> Publisher::Publish(const Descriptor& folder, const std::string& leaf,
                                   IfPresent if_present, const Filler& fill,
                                   const Check& still_wanted) {
  const std::string draft = NewDraftName();
  // The name is unique, and on NFS O_EXCL would cost a round trip to set the file's times.
  auto file = OpenIn(folder, draft.c_str(), draft_flags_);
  KVTIER_TRY(file);
  bool draft_remains = true;
  const auto publish = [&]() -> SysResult<bool> {
    const auto ours = Inspect(*file, "", AT_STATX_DONT_SYNC);
    const SysResult<> filled = fill(*file);
    const int close_error = file->Close();
    KVTIER_TRY(ours);
    KVTIER_TRY(filled);
    if (close_error != 0) return Errno(close_error);
    KVTIER_TRY(still_wanted());

    auto named = if_present == IfPresent::kKeep ? NameIfNew(folder, draft.c_str(), leaf.c_str())
                                                : Rename(folder, draft.c_str(), leaf.c_str());
    if (!named) {
      const auto there = InspectAfresh(folder, leaf.c_str());
      // An NFS server that gets a request twice may do it, and then report that it cannot.
      if (there && there->stx_ino == ours->stx_ino) return true;
      if (named.error() != EEXIST) return Errno(named.error());
      KVTIER_TRY(there);
      if (S_ISREG(there->stx_mode)) return false;
      KVTIER_TRY(Rename(folder, draft.c_str(), leaf.c_str()));  // A link or a FIFO is no object.
    }
    draft_remains = false;
    return true;
  };
  const SysResult<bool> published = publish();
  if (draft_remains) (void)unlinkat(folder.get(), draft.c_str(), 0);
  return published;
}

SysResult<> Publisher::NameIfNew(const Descriptor& folder, const char* draft, const char* leaf) {
  if (method_ == Method::kRenameIfNew) {
    const auto renamed = Rename(folder, draft, leaf, RENAME_NOREPLACE);
    if (renamed || renamed.error() != EINVAL) return renamed;
    method_ = Method::kLink;
  }
  if (method_ != Method::kLookThenRename) {
    if (linkat(folder.get(), draft, folder.get(), leaf, 0) == 0) {
      (void)unlinkat(folder.get(), draft, 0);
      return {};
    }
    if (errno != EPERM && errno != EOPNOTSUPP && errno != ENOSYS) return Errno();
    method_ = Method::kLookThenRename;
  }
  const auto there = InspectAfresh(folder, leaf);
  if (there) return Errno(EEXIST);
  if (there.error() != ENOENT) return Errno(there.error());
  return Rename(folder, draft, leaf);
}

}  // namespace kvtier
