#include "cli/bench/child.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>

#include "base/error.h"
#include "base/thread.h"
#include "cli/bench/interrupt.h"

namespace kvtier::bench {
namespace {

/// `move` takes a msghdr, and returns what sendmsg or recvmsg would.
template <typename Move>
Result<> MoveAll(std::span<iovec> vectors, Move move) {
  while (!vectors.empty()) {
    msghdr message{.msg_iov = vectors.data(),
                   .msg_iovlen = std::min<size_t>(vectors.size(), IOV_MAX)};
    const ssize_t moved = move(&message);
    if (moved <= 0) KVTIER_TRY(CheckInterrupt());
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return Fail(ErrorCode::kIo, "another process of the benchmark has ended");
    auto left = static_cast<size_t>(moved);
    for (; !vectors.empty() && left >= vectors.front().iov_len; vectors = vectors.subspan(1))
      left -= vectors.front().iov_len;
    if (left > 0)
      vectors.front() = {static_cast<char*>(vectors.front().iov_base) + left,
                         vectors.front().iov_len - left};
  }
  return {};
}

}  // namespace

Result<> Stream::Write(std::span<iovec> vectors) const {
  return MoveAll(vectors,
                 [&](msghdr* message) { return sendmsg(socket_.get(), message, MSG_NOSIGNAL); });
}

Result<> Stream::Read(std::span<iovec> vectors) const {
  return MoveAll(vectors,
                 [&](msghdr* message) { return recvmsg(socket_.get(), message, MSG_WAITALL); });
}

Result<> Stream::Tell(char word) const {
  iovec vector{&word, 1};
  return Write({&vector, 1});
}

Result<char> Stream::Hear() const {
  char word = 0;
  iovec vector{&word, 1};
  return Read({&vector, 1}).map([&] { return word; });
}

Result<std::unique_ptr<Child>> Child::Start(const std::function<Result<>(const Stream&)>& body) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return FailErrno("create", "a socket");
  Stream ours{Descriptor(ends[0])};
  const pid_t pid = fork();
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Survive("a process of the benchmark", [&] {
      const Result<> outcome = body(Stream(Descriptor(ends[1])));
      if (!outcome && CaughtSignal() == 0)
        fmt::print(stderr, "kvtier: {}\n", outcome.error().message);
    });
    _exit(0);
  }
  const int error = errno;
  close(ends[1]);
  if (pid < 0) return FailErrno("start", "a process", error);
  return std::unique_ptr<Child>(new Child(pid, std::move(ours)));
}

Child::~Child() {
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

}  // namespace kvtier::bench
