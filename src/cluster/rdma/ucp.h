#pragma once

#include <ucp/api/ucp.h>

#include <string_view>

#include "base/error.h"
#include "base/mapping.h"

namespace kvtier::cluster {

/// Loads libucp for good, with its signal handlers and memory hooks turned off.
Result<> LoadUcp(unsigned oldest_minor_version);
/// Needs LoadUcp().
void* UcpSymbol(const char* name);

/// Calls a function of UCX, which is looked up the first time.
#define KVTIER_UCX(name, ...)                                                          \
  [] {                                                                                 \
    static const auto kFunction = reinterpret_cast<decltype(&name)>(UcpSymbol(#name)); \
    return kFunction;                                                                  \
  }()(__VA_ARGS__)

/// "UCX cannot `action`: ...", unless all is well.
Result<> CheckUcx(ucs_status_t status, std::string_view action);

/// Memory of the store's own that the network card may read and write.
class Registered {
 public:
  static Result<std::unique_ptr<Registered>> Make(ucp_context_h context, uint64_t size_bytes);

  Registered(ucp_context_h context, uint64_t size_bytes) : context_(context), memory_(size_bytes) {}
  Registered(const Registered&) = delete;
  Registered& operator=(const Registered&) = delete;
  ~Registered();

  [[nodiscard]] std::byte* data() const { return memory_.data(); }
  [[nodiscard]] ucp_mem_h handle() const { return handle_; }

 private:
  ucp_context_h context_;
  Mapping memory_;
  ucp_mem_h handle_ = nullptr;
};

}  // namespace kvtier::cluster
