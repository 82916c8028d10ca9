#include "config/raw_section.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "config/rules.h"

namespace kvtier::config {
namespace {

constexpr size_t kMaxBdevs = 64;
constexpr size_t kMaxBdevNameBytes = 64;
constexpr size_t kMaxMaskDigits = 32;
constexpr uint32_t kMinRamDiskMb = 32;
constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";

/// It goes by the name, since a device that is unplugged must not be made a directory.
bool NamesADevice(const std::filesystem::path& path) {
  const std::string& text = path.native();
  std::error_code error;
  return text.starts_with("/dev/") && !text.starts_with("/dev/shm/") && !is_directory(path, error);
}

SpdkConfig ReadSpdk(const Section& section, Source& source) {
  source.Remember(section);
  SpdkConfig spdk;
  spdk.pci = section.ReadTexts("pci", "a PCI address, such as 0000:47:00.0");
  spdk.bdevs = section.ReadTexts("bdev", "a bdev's name");
  section.ReadText("controller", "a name, such as NVMe0", spdk.controller);
  spdk.json_config = source.ReadPathIfAny(section, "json_config", "the path of a JSON file");
  section.Read(kRamDiskMb, spdk.ram_disk_mb);
  section.ReadText("reactor_mask", "a mask of cores, such as 0x3", spdk.reactor_mask);
  section.Read(kMemoryMb, spdk.memory_mb);
  section.Read("huge_pages", spdk.huge_pages);
  return spdk;
}

bool IsPciAddress(std::string_view text) {
  constexpr std::string_view kShape = "x:xx:xx.x";  // The domain has four to eight digits.
  if (text.size() < kShape.size() + 3 || text.size() > kShape.size() + 7) return false;
  const std::string shape = std::string(text.size() - kShape.size(), 'x').append(kShape);
  return std::ranges::equal(text, shape, [](char letter, char wanted) {
    return wanted == 'x' ? kHexDigits.find(letter) != std::string_view::npos : letter == wanted;
  });
}

void CheckBdevName(const std::string& name, const Place& place) {
  const auto is_plain = [](char letter) { return letter > ' ' && letter <= '~'; };
  if (!name.empty() && name.size() <= kMaxBdevNameBytes && std::ranges::all_of(name, is_plain))
    return;
  throw Problem(place, "the name {} must be 1 to {} ASCII characters, with no space", Quote(name),
                kMaxBdevNameBytes);
}

void CheckEachOnce(const std::vector<std::string>& texts, const Place& place) {
  if (texts.size() > kMaxBdevs)
    throw Problem(place, "there are {} drives, but the limit is {}", texts.size(), kMaxBdevs);
  std::set<std::string_view> seen;
  for (const std::string& text : texts) {
    if (!seen.insert(text).second) throw Problem(place, "{} is named twice", Quote(text));
  }
}

void CheckMask(std::string_view mask, const Place& place) {
  const std::string_view digits = mask.substr(mask.starts_with("0x") ? 2 : 0);
  if (digits.size() <= kMaxMaskDigits &&
      digits.find_first_not_of(kHexDigits) == std::string_view::npos &&
      digits.find_first_not_of('0') != std::string_view::npos)
    return;
  throw Problem(place,
                "reactor_mask is {}, but must be a hexadecimal mask of some of the first {} cores, "
                "such as 0x3",
                Quote(mask), 4 * kMaxMaskDigits);
}

void CheckSpdk(const SpdkConfig& spdk, const std::string& section) {
  CheckEachOnce(spdk.pci, At(section, "pci"));
  for (const std::string& address : spdk.pci) {
    if (IsPciAddress(address)) continue;
    throw Problem(At(section, "pci"), "pci is {}, but must be an address such as 0000:47:00.0",
                  Quote(address));
  }
  CheckEachOnce(spdk.bdevs, At(section, "bdev"));
  for (const std::string& name : spdk.bdevs) CheckBdevName(name, At(section, "bdev"));
  CheckBdevName(spdk.controller, At(section, "controller"));
  CheckPathIfSet(spdk.json_config, At(section, "json_config"));
  CheckMask(spdk.reactor_mask, At(section, "reactor_mask"));
  kMemoryMb.Check(spdk.memory_mb, At(section, kMemoryMb.key));
  const Place ram_disk = At(section, kRamDiskMb.key);
  kRamDiskMb.Check(spdk.ram_disk_mb, ram_disk);
  if (spdk.ram_disk_mb > 0 && (spdk.ram_disk_mb < kMinRamDiskMb || !spdk.pci.empty()))
    throw Problem(ram_disk, "ram_disk_mb must be at least {}, and cannot go with pci",
                  kMinRamDiskMb);
  if (spdk.pci.empty() &&
      (spdk.bdevs.empty() || (spdk.json_config.empty() && spdk.ram_disk_mb == 0))) {
    throw Problem({section},
                  "spdk needs pci, the address of an NVMe controller, or else bdev, with the "
                  "json_config or ram_disk_mb that makes it");
  }
}

}  // namespace

void ReadRawKeys(const Section& section, Source& source, TierConfig& tier) {
  if (section.Find("spdk")) tier.spdk = ReadSpdk(section.Child("spdk", kSpdk), source);
  const size_t devices = std::ranges::count_if(tier.paths, NamesADevice);
  if (devices > 0 && devices < tier.paths.size() && !section.Find("raw")) {
    throw Problem(section.Find("path").value_or(section.entries().front()).place(),
                  "tier {} has both devices and directories; give each kind a tier, or set "
                  "\"raw: true\" if all are devices",
                  Quote(tier.name));
  }
  tier.raw = tier.spdk || devices > 0;
  section.Read("raw", tier.raw);
  tier.state_dir =
      source.ReadPathIfAny(section, "state_dir", "a directory, such as /var/lib/kvtier");
  if (tier.raw && tier.state_dir.empty())
    tier.state_dir = source.environment().DefaultCacheDirectory() / "devices";
}

void CheckRawKeys(const TierConfig& tier, std::string_view section) {
  if (!tier.raw) {
    if (!tier.spdk && tier.state_dir.empty()) return;
    throw Problem(At(section, tier.spdk ? "spdk" : "state_dir"),
                  "{} is for a tier of devices; set \"raw: true\" if tier {} is one",
                  tier.spdk ? "spdk" : "state_dir", Quote(tier.name));
  }
  if (!IsDisk(tier.type))
    throw Problem(At(section, "type"), "only a filesystem or nvme tier can be raw");
  if (!tier.mount.empty()) {
    throw Problem(At(section, "mount"), "tier {} has raw devices, so it takes no mount",
                  Quote(tier.name));
  }
  if (tier.state_dir.empty()) {
    throw Problem(At(section, "state_dir"),
                  "tier {} needs a state_dir: a local directory for its manifests",
                  Quote(tier.name));
  }
  CheckPath(tier.state_dir.native(), At(section, "state_dir"));
  if (!tier.spdk) return;
  if (!tier.paths.empty())
    throw Problem(At(section, "path"), "both path and spdk are given; keep one");
  CheckSpdk(*tier.spdk, fmt::format("{}.spdk", section));
}

void CheckOneSpdkTier(const Config& config) {
  const TierConfig* first = nullptr;
  for (size_t i = 0; i < config.tiers.size(); ++i) {
    const TierConfig& tier = config.tiers[i];
    if (!tier.enabled || !tier.spdk) continue;
    if (first != nullptr) {
      throw Problem(At(TierKey(i), "spdk"),
                    "tiers {} and {} both use SPDK; enable one, and list each drive in it",
                    Quote(first->name), Quote(tier.name));
    }
    first = &tier;
  }
}

}  // namespace kvtier::config
