#include "device/bdev.h"

#include <atomic>

#include "base/error.h"

namespace kvtier {
namespace {

std::atomic<Result<const SpdkModule*> (*)()> spdk_finder = nullptr;

}  // namespace

void FindSpdkWith(Result<const SpdkModule*> (*find)()) { spdk_finder = find; }

Result<const SpdkModule*> FindSpdk() {
  if (const auto find = spdk_finder.load(); find != nullptr) return find();
  return Fail(ErrorCode::kConfig, "only `kvtier serve` can use SPDK");
}

}  // namespace kvtier
