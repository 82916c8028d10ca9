#include "admin/signatures.h"

#include <blkid/blkid.h>
#include <fcntl.h>
#include <unistd.h>

#include <memory>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "base/process.h"

namespace kvtier::admin {
namespace {

constexpr int kNothingFound = 1;
constexpr int kSeveralFound = -2;

/// For a drive that the kernel does not have: a sparse file with the same ends.
Result<Descriptor> ImageOf(const Device& device, const DriveEnds& ends) {
  const std::span<const std::byte> head = ends.head();
  const std::span<const std::byte> tail = ends.tail();
  auto image =
      MemoryFile("kvtier-drive", {reinterpret_cast<const char*>(head.data()), head.size()});
  KVTIER_TRY(image);
  const auto tail_at = static_cast<off_t>(device.size_bytes() - tail.size());
  if (std::cmp_not_equal(pwrite(image->get(), tail.data(), tail.size(), tail_at), tail.size()))
    return FailErrno("copy", "a drive's ends");
  return image;
}

}  // namespace

Result<std::string> SignatureOn(const Device& device, const DriveEnds& ends,
                                const std::string& name) {
  const std::vector<int> shared = device.Share();
  const auto file =
      shared.empty() ? ImageOf(device, ends)
                     : Descriptor::Open(fmt::format("/proc/self/fd/{}", shared.front()), O_RDONLY);
  KVTIER_TRY(file);
  // What an earlier reader left in the page cache may be out of date.
  posix_fadvise(file->get(), 0, 0, POSIX_FADV_DONTNEED);
  // A partition table lies where the sectors that it was made for put it.
  for (const unsigned sector_bytes : {512, 4096}) {
    const std::unique_ptr<std::remove_pointer_t<blkid_probe>, void (*)(blkid_probe)> probe(
        blkid_new_probe(), blkid_free_probe);
    if (!probe || blkid_probe_set_device(probe.get(), file->get(), 0, 0) != 0)
      return FailErrno("examine", name);
    blkid_probe_set_sectorsize(probe.get(), sector_bytes);
    blkid_probe_set_superblocks_flags(probe.get(), BLKID_SUBLKS_TYPE | BLKID_SUBLKS_BADCSUM);
    blkid_probe_enable_partitions(probe.get(), 1);
    const int outcome = blkid_do_safeprobe(probe.get());
    if (outcome == kNothingFound) continue;
    if (outcome == kSeveralFound) return "the signatures of several filesystems";
    if (outcome != 0) return FailErrno("examine", name);
    const char* type = "an unknown signature";
    if (blkid_probe_lookup_value(probe.get(), "PTTYPE", &type, nullptr) == 0)
      return fmt::format("a {} partition table", type);
    blkid_probe_lookup_value(probe.get(), "TYPE", &type, nullptr);
    return type;
  }
  return "";
}

}  // namespace kvtier::admin
