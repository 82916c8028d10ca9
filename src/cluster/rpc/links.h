#pragma once

#include <google/protobuf/message_lite.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "net/credentials.h"

namespace kvtier::cluster::rpc {

/// The connections to a cluster's masters. Calls go to one of them, and move on when it fails. One
/// that is down gets no calls until it passes a health check. Thread-safe.
class Links {
 public:
  using Message = google::protobuf::MessageLite;

  Links(const std::vector<std::string>& masters, const net::Credentials& credentials);
  ~Links();

  Result<> Call(std::string_view method, const Message& request, Message& reply, Deadline deadline);
  [[nodiscard]] const std::string& address() const;

 private:
  class Link;

  std::vector<std::unique_ptr<Link>> links_;
  std::atomic<size_t> current_;
};

}  // namespace kvtier::cluster::rpc
