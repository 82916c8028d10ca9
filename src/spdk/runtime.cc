#include "spdk/runtime.h"

#include <sched.h>
#include <spdk/bdev.h>
#include <spdk/cpuset.h>
#include <spdk/env.h>
#include <spdk/init.h>
#include <spdk/log.h>
#include <spdk/rpc.h>
#include <spdk/thread.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "device/bdev.h"

namespace kvtier::spdk {
namespace {

using Json = nlohmann::json;

// SPDK's default pools take over 300 MiB. A tier keeps few transfers in flight, and brings its own
// buffers.
constexpr size_t kMessages = 16383;
constexpr uint32_t kRequests = 8191;
constexpr uint32_t kRequestsPerReactor = 32;
constexpr uint64_t kSmallBuffersPerReactor = 256;
constexpr uint64_t kLargeBuffersPerReactor = 32;
/// SPDK aligns a RAM disk to a huge page.
constexpr uint32_t kRamDiskSlackMb = 4;

Result<std::vector<int>> CoresIn(const std::string& mask) {
  spdk_cpuset chosen{};
  cpu_set_t allowed{};
  spdk_cpuset_parse(&chosen, mask.c_str());
  // The process's, since the calling thread's may be narrower.
  sched_getaffinity(getpid(), sizeof(allowed), &allowed);
  std::vector<int> cores;
  for (int core = 0; core < SPDK_CPUSET_SIZE; ++core) {
    if (!spdk_cpuset_get_cpu(&chosen, core)) continue;
    if (!CPU_ISSET(core, &allowed)) {
      return Fail(ErrorCode::kConfig,
                  "SPDK's reactor_mask {} has core {}, on which this process may not run", mask,
                  core);
    }
    cores.push_back(core);
  }
  return cores;
}

Result<std::string> ReadJson(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file || !is_regular_file(path))
    return Fail(ErrorCode::kConfig, "SPDK's json_config {} cannot be read", path.native());
  try {
    return Json::parse(file, nullptr, true, /*ignore_comments=*/true).dump();
  } catch (const Json::exception& error) {
    return Fail(ErrorCode::kConfig, "SPDK's json_config {}: {}", path.native(), error.what());
  }
}

/// A configuration that makes one call, and waits for what is built on its bdevs.
std::string BdevCall(const char* method, const Json& params) {
  const Json calls = {{{"method", method}, {"params", params}},
                      {{"method", "bdev_wait_for_examine"}}};
  return Json{{"subsystems", Json::array({{{"subsystem", "bdev"}, {"config", calls}}})}}.dump();
}

bool IsAdoption(spdk_thread_op op) { return op == SPDK_THREAD_OP_NEW; }
int AdoptThread(spdk_thread* thread, spdk_thread_op /*op*/) { return Reactor::Adopt(thread); }

int ShrinkPools(size_t reactors) {
  spdk_iobuf_opts buffers{};
  spdk_iobuf_get_opts(&buffers, sizeof(buffers));
  buffers.small_pool_count = kSmallBuffersPerReactor * (reactors + 1);
  buffers.large_pool_count = kLargeBuffersPerReactor * (reactors + 1);
  spdk_bdev_opts requests{};
  spdk_bdev_get_opts(&requests, sizeof(requests));
  requests.bdev_io_pool_size = kRequests;
  requests.bdev_io_cache_size = kRequestsPerReactor;
  const int error = spdk_iobuf_set_opts(&buffers);
  return error != 0 ? error : spdk_bdev_set_opts(&requests);
}

}  // namespace

Result<Runtime*> Runtime::For(const SpdkConfig& config) {
  static Runtime* const runtime = [&] {
    auto* made = new Runtime(config);
    made->started_ = made->Start();
    return made;
  }();
  // DPDK's own destructor, which runs later, takes away the memory that the reactors poll.
  [[maybe_unused]] static const int registered = std::atexit([] { runtime->Stop(); });
  if (config != runtime->config_)
    return Fail(ErrorCode::kConfig, "SPDK is running with other settings");
  return runtime->started_.map([] { return runtime; });
}

Result<> Runtime::Start() {
  const auto cores = CoresIn(config_.reactor_mask);
  KVTIER_TRY(cores);
  for (const int core : *cores) reactors_.emplace_back(core);
  spdk_log_set_print_level(SPDK_LOG_WARN);
  KVTIER_TRY(StartEnvironment(cores->front()));
  for (Reactor& reactor : reactors_) {
    if (reactor.Run(
            [] { return spdk_thread_create("kvtier", nullptr) != nullptr ? 0 : -ENOMEM; }) != 0)
      return Fail(ErrorCode::kIo, "SPDK cannot make its threads; raise memory_mb");
  }
  KVTIER_TRY(StartSubsystems());
  if (config_.ram_disk_mb == 0) return {};
  for (const std::string& name : config_.bdevs) {
    const uint64_t pages = config_.ram_disk_mb * kMiB / kPageBytes;
    if (!Load(BdevCall("bdev_malloc_create",
                       {{"name", name}, {"block_size", kPageBytes}, {"num_blocks", pages}})))
      return Fail(ErrorCode::kIo, "SPDK cannot make the RAM disk {}", name);
  }
  return {};
}

Result<> Runtime::StartEnvironment(int core) {
  std::vector<spdk_pci_addr> allowed(config_.pci.size());
  for (size_t i = 0; i < allowed.size(); ++i) {
    if (spdk_pci_addr_parse(&allowed[i], config_.pci[i].c_str()) != 0)
      return Fail(ErrorCode::kConfig, "{} is not a PCI address", config_.pci[i]);
  }
  const std::string cores = fmt::format("[{}]", core);
  const size_t disks = config_.ram_disk_mb > 0 ? config_.bdevs.size() : 0;
  spdk_env_opts options{};
  options.opts_size = sizeof(options);
  spdk_env_opts_init(&options);
  options.name = "kvtier";
  options.core_mask = cores.c_str();
  options.mem_size =
      static_cast<int>(config_.memory_mb + disks * (config_.ram_disk_mb + kRamDiskSlackMb));
  options.no_huge = !config_.huge_pages;
  options.no_pci = allowed.empty();
  options.pci_allowed = allowed.data();
  options.num_pci_addr = allowed.size();
  const int error = reactors_.front().Run([&] {
    const int failed = spdk_env_init(&options);
    return failed != 0 ? failed : spdk_thread_lib_init_ext(AdoptThread, IsAdoption, 0, kMessages);
  });
  if (error == 0) return {};
  return Fail(ErrorCode::kIo, "SPDK cannot start with {} MiB of {}", options.mem_size,
              config_.huge_pages
                  ? "huge pages; reserve them with vm.nr_hugepages and mount hugetlbfs, "
                    "or set \"huge_pages: false\" under spdk"
                  : "memory; its own messages say why");
}

Result<> Runtime::StartSubsystems() {
  const std::filesystem::path& file = config_.json_config;
  const Result<std::string> json = file.empty() ? "" : ReadJson(file);
  KVTIER_TRY(json);
  // Each of a configuration's calls is made either before the subsystems start, or after.
  const auto load = [&]() -> Result<> {
    if (json->empty() || Load(*json)) return {};
    return Fail(ErrorCode::kConfig, "SPDK refuses its json_config {}; its own messages say why",
                file.native());
  };
  Reactor& first = reactors_.front();
  if (first.Run([&] { return ShrinkPools(reactors_.size()); }) != 0)
    return Fail(ErrorCode::kIo, "SPDK refuses the sizes of its pools");
  KVTIER_TRY(load());
  if (first.Call([](Completion& done) { spdk_subsystem_init(Completion::Callback, &done); }) != 0)
    return Fail(ErrorCode::kIo, "SPDK cannot start its subsystems; raise memory_mb");
  first.Run([] {
    spdk_rpc_set_state(SPDK_RPC_RUNTIME);
    return 0;
  });
  return load();
}

bool Runtime::Load(std::string json) {
  return reactors_.front().Call([&](Completion& done) {
    spdk_subsystem_load_config(json.data(), std::ssize(json), Completion::Callback, &done, true);
  }) == 0;
}

Result<> Runtime::Find(const std::string& bdev) {
  const std::scoped_lock lock(mutex_);
  const auto exists = [&] {
    return reactors_.front().Run(
               [&] { return spdk_bdev_get_by_name(bdev.c_str()) != nullptr ? 0 : -ENODEV; }) == 0;
  };
  std::string missing;
  for (size_t i = 0; i < config_.pci.size() && !exists(); ++i) {
    const std::string& address = config_.pci[i];
    if (attached_.contains(address)) continue;
    if (Load(BdevCall(
            "bdev_nvme_attach_controller",
            {{"name", ControllerName(config_, i)}, {"trtype", "PCIe"}, {"traddr", address}}))) {
      attached_.insert(address);
    } else {
      missing += (missing.empty() ? "" : ", ") + address;
    }
  }
  if (exists()) return {};
  if (missing.empty()) return Fail(ErrorCode::kIo, "SPDK has no bdev named {}", bdev);
  return Fail(ErrorCode::kIo,
              "SPDK has no bdev named {}, and cannot attach {}; an NVMe controller must be bound "
              "to vfio-pci or uio_pci_generic, and not be in use",
              bdev, missing);
}

// A controller that is not told counts an unsafe shutdown.
void Runtime::Stop() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (started_ && lock && users == 0) {
    reactors_.front().Call([](Completion& done) {
      spdk_subsystem_fini([](void* completion) { Completion::Callback(0, completion); }, &done);
    });
  }
  for (Reactor& reactor : reactors_) reactor.Stop();
}

}  // namespace kvtier::spdk
