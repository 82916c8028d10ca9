#include "base/descriptor.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"

namespace kvtier {

Descriptor::Descriptor(int fd) : fd_(fd) {
  if (fd_ >= 0) CloseInForkedChildren(fd_);
}

Descriptor::~Descriptor() { Close(); }

int Descriptor::Close() {
  if (fd_ < 0) return 0;
  KeepInForkedChildren(fd_);
  return close(std::exchange(fd_, -1)) == 0 ? 0 : errno;
}

Descriptor Descriptor::Make(const std::function<int()>& make) {
  Descriptor made;
  made.fd_ = MakeUninherited(make);
  return made;
}

std::filesystem::path Descriptor::path() const { return fmt::format("/proc/self/fd/{}", fd_); }

Result<Descriptor> Descriptor::Open(const std::filesystem::path& path, int flags) {
  while (true) {
    const uint64_t forks = ForksMade();
    const int fd = open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0 && errno == EINTR) continue;
    if (fd < 0) return FailErrno("open", path.native());
    Descriptor file(fd);
    // A child forked before the descriptor was listed would share any lock taken through it.
    if (forks == ForksMade()) return file;
  }
}

}  // namespace kvtier
