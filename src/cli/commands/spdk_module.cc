#include "cli/commands/spdk_module.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/error.h"

namespace kvtier {

Result<const SpdkModule*> LoadSpdkModule() {
  static const auto loaded = []() -> Result<const SpdkModule*> {
    std::error_code error;
    const auto folder = std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
    for (const char* place : {".", "../libexec/kvtier"}) {
      const std::filesystem::path file = folder / place / "libkvtier_spdk.so";
      if (folder.empty() || !exists(file, error)) continue;
      void* module = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
      if (const void* table = module != nullptr ? dlsym(module, "kvtier_spdk") : nullptr)
        return static_cast<const SpdkModule*>(table);
      return Fail(ErrorCode::kConfig, "cannot load SPDK: {}", dlerror());
    }
    return Fail(
        ErrorCode::kConfig,
        "this kvtier was built without SPDK; build it again with SPDK's pkgconfig folder in "
        "PKG_CONFIG_PATH, or give the tier the drive's path in /dev");
  }();
  return loaded;
}

}  // namespace kvtier
