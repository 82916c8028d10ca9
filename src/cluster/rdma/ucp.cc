#include "cluster/rdma/ucp.h"

#include <dlfcn.h>
#include <sys/resource.h>

#include <stdexcept>

#include "cluster/rdma/environment.h"

namespace kvtier::cluster {
namespace {

constexpr const char* kUcpLibrary = "libucp.so.0";

Result<void*> OpenUcpLibrary() {
  PrepareForUcx();
  void* library = dlopen(kUcpLibrary, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    return Fail(ErrorCode::kUnavailable, "UCX is not installed: {}", dlerror());
  return library;
}

const Result<void*>& UcpLibrary() {
  static const Result<void*> kLibrary = OpenUcpLibrary();
  return kLibrary;
}

}  // namespace

Result<> LoadUcp(unsigned oldest_minor_version) {
  KVTIER_TRY(UcpLibrary());
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  KVTIER_UCX(ucp_get_version, &major, &minor, &release);
  if (major > 1 || minor >= oldest_minor_version) return {};
  return Fail(ErrorCode::kUnavailable, "UCX is {}.{}, and 1.{} or later is needed", major, minor,
              oldest_minor_version);
}

void* UcpSymbol(const char* name) {
  void* symbol = dlsym(*UcpLibrary(), name);
  if (symbol == nullptr) throw std::runtime_error(fmt::format("{} lacks {}", kUcpLibrary, name));
  return symbol;
}

Result<> CheckUcx(ucs_status_t status, std::string_view action) {
  if (status == UCS_OK) return {};
  return Fail(ErrorCode::kIo, "UCX cannot {}: {}", action, KVTIER_UCX(ucs_status_string, status));
}

Result<std::unique_ptr<Registered>> Registered::Make(ucp_context_h context, uint64_t size_bytes) {
  auto made = std::make_unique<Registered>(context, size_bytes);
  made->memory_.AdviseHugePages();
  const ucp_mem_map_params_t params{
      .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
      .address = made->data(),
      .length = size_bytes};
  ucp_mem_h handle = nullptr;
  const Result<> mapped =
      CheckUcx(KVTIER_UCX(ucp_mem_map, context, &params, &handle), "register memory");
  if (mapped) {
    made->handle_ = handle;
    return made;
  }
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
    return tl::unexpected(mapped.error());
  return Fail(ErrorCode::kUnavailable, "{}; the memlock limit is {} KiB, so raise it (ulimit -l)",
              mapped.error().message, limit.rlim_cur / kKiB);
}

Registered::~Registered() {
  if (handle_ != nullptr) KVTIER_UCX(ucp_mem_unmap, context_, handle_);
}

}  // namespace kvtier::cluster
