#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <functional>
#include <memory>
#include <span>

#include "base/descriptor.h"
#include "kvtier/status.h"

namespace kvtier::bench {

/// A blocking stream socket.
class Stream {
 public:
  explicit Stream(Descriptor socket) : socket_(std::move(socket)) {}

  /// Both move every byte, and use up the vectors.
  Result<> Write(std::span<iovec> vectors) const;
  Result<> Read(std::span<iovec> vectors) const;

  /// One byte, by which two processes keep in step.
  Result<> Tell(char word = 0) const;
  Result<char> Hear() const;

 private:
  Descriptor socket_;
};

/// A forked process, with a stream to it. It is killed when this, or this process, goes.
class Child {
 public:
  /// The child runs `body`, prints its failure if any, and exits. It has none of the caller's
  /// regions, and no open store.
  static Result<std::unique_ptr<Child>> Start(const std::function<Result<>(const Stream&)>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  [[nodiscard]] const Stream& stream() const { return stream_; }

 private:
  Child(pid_t pid, Stream stream) : pid_(pid), stream_(std::move(stream)) {}

  const pid_t pid_;
  const Stream stream_;
};

}  // namespace kvtier::bench
