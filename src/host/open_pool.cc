#include "host/open_pool.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "device/gpu_device.h"
#include "device/memory_device.h"
#include "host/directory_set.h"
#include "host/missed_removals.h"
#include "host/open_shared.h"
#include "tier/extent_tier.h"
#include "tier/inventory.h"

namespace kvtier {
namespace {

constexpr uint32_t kMaxDefaultThreads = 8;
/// A drive with less than this above its floor has no room worth opening it for.
constexpr uint64_t kMinRoomBytes = 5 * kMiB;

/// A tier of the config on its way to being opened.
struct Draft {
  TierConfig config;
  Volumes volumes;
  std::vector<std::filesystem::path> folders;
  std::string problems;
  MissedRemovals missed;
  std::unique_ptr<SharedDraft> shared;
  bool is_fallback = false;
};

bool Persists(const TierConfig& tier) { return IsPersistent(tier.type); }

/// A tier that the tenants do not name is the fallback. It is divided like the first disk tier.
std::vector<Quota> QuotasOn(const TierConfig& tier, const Config& config) {
  const auto first_disk = std::ranges::find_if(
      config.tiers, [](const TierConfig& each) { return each.enabled && Persists(each); });
  std::vector<Quota> quotas;
  uint64_t total = 0;
  for (const TenantConfig& tenant : config.host.tenants) {
    auto quota = tenant.quota_bytes.find(tier.name);
    if (quota == tenant.quota_bytes.end() && first_disk != config.tiers.end()) {
      quota = tenant.quota_bytes.find(first_disk->name);
    }
    quotas.push_back({TenantTag(tenant.name), quota == tenant.quota_bytes.end() ? 0 : quota->second,
                      tenant.borrow});
    total += quotas.back().bytes;
  }
  if (first_disk != config.tiers.end() && first_disk->capacity_bytes &&
      config.fallback_local == tier) {
    total = Limits::For(*first_disk).low_bytes;
  }
  if (const uint64_t room = Limits::For(tier).low_bytes; total > room) {
    const double scale = static_cast<double>(room) / static_cast<double>(total);
    for (Quota& quota : quotas)
      quota.bytes = static_cast<uint64_t>(static_cast<double>(quota.bytes) * scale);
  }
  return quotas;
}

Result<> CheckTenantTags(const Config& config) {
  std::map<uint32_t, std::string_view> names;
  for (const TenantConfig& tenant : config.host.tenants) {
    if (const auto [other, added] = names.emplace(TenantTag(tenant.name), tenant.name); !added) {
      return Fail(ErrorCode::kConfig, R"(tenants "{}" and "{}" hash alike; rename one)",
                  other->second, tenant.name);
    }
  }
  return {};
}

class Opener {
 public:
  Opener(const Config& config, const Environment& environment)
      : config_(config), environment_(environment) {}

  Result<std::unique_ptr<Pool>> Open() {
    KVTIER_TRY(CheckTenantTags(config_));
    // The probes of shared tiers run while the others open.
    for (const TierConfig& tier : config_.tiers) {
      Draft& draft = drafts_.emplace_back(Draft{tier});
      if (tier.enabled && KeepsObjects(tier))
        draft.shared =
            std::make_unique<SharedDraft>(tier, config_, QuotasOn(tier, config_), environment_);
    }
    for (Draft& draft : drafts_) {
      if (!draft.shared) KVTIER_TRY(OpenVolumes(draft));
    }
    for (Draft& draft : drafts_) {
      if (draft.shared) draft.problems = draft.shared->Problem();
    }
    KVTIER_TRY(ConsiderFallback());
    KVTIER_TRY(CheckEnoughOpened());
    KVTIER_TRY(CatchUpOnRemovals());

    const auto workers = MakeCopyWorkers(config_);
    std::vector<TierSlot> slots;
    slots.reserve(drafts_.size());
    for (Draft& draft : drafts_) slots.push_back(MakeSlot(draft, workers));
    auto pool = std::make_unique<Pool>(config_, slots, std::move(directories_));

    const Deadline patience = Now() + Seconds(config_.recovery_wait_s);
    for (size_t i = 0; i < slots.size(); ++i) {
      if (!slots[i].tier) continue;
      slots[i].tier->AwaitRecovery(patience);
      if (auto applied = Apply(drafts_[i].missed, slots[i].tier, *pool); !applied) {
        slots.clear();  // The pool must be the last to hold its tiers.
        return tl::unexpected(applied.error());
      }
    }
    for (Liaison& liaison : pool->liaisons()) liaison.AwaitStart(Now() + kProbePatience);
    for (ObjectTier* tier : pool->stack().shared()) tier->janitor().AwaitScan(patience);
    return pool;
  }

 private:
  [[nodiscard]] bool Opened(bool (*is_kind)(const TierConfig&)) const {
    return std::ranges::any_of(drafts_, [&](const Draft& draft) {
      return (draft.shared ? draft.problems.empty() : !draft.volumes.empty()) &&
             is_kind(draft.config);
    });
  }

  Result<> OpenVolumes(Draft& draft) {
    const TierConfig& tier = draft.config;
    if (!tier.enabled) {
      Warn("tier \"{}\" is listed but not enabled; add \"enabled: true\" to use it", tier.name);
      NoteIdle(tier);
      return {};
    }
    const auto note = [&](const Error& error) {
      draft.problems += (draft.problems.empty() ? "" : "; ") + error.message;
    };
    if (!tier.stands_in_for.empty()) {
      Warn("tier \"{}\" is kept in memory, since kvtier has no {} transport", tier.name,
           tier.stands_in_for);
    }
    if (!Persists(tier)) {
      if (const auto ram = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
          tier.type == TierType::kMemory && tier.capacity_bytes > ram) {
        Warn("tier \"{}\" is larger than this host's {} GiB of memory; lower its capacity_gb",
             tier.name, ram / kGiB);
      }
      const uint64_t size = Limits::For(tier).hard_bytes;
      auto device = tier.type == TierType::kHbm ? OpenGpuDevice(size, tier)
                                                : OpenMemoryDevice(size, tier, !IsPrivate(config_));
      if (device) {
        AddVolume(draft, "memory", *std::move(device), nullptr);
      } else if (device.error().code == ErrorCode::kConfig) {
        return Fail(ErrorCode::kConfig, "tier \"{}\": {}", tier.name, device.error().message);
      } else {
        note(device.error());
      }
    }
    for (const std::filesystem::path& path : tier.paths) {
      if (const auto opened = OpenDrive(draft, path); !opened) {
        note(opened.error());
        absent_.push_back(Directory::FolderFor(path));
      }
    }
    if (!draft.problems.empty()) {
      Warn("tier \"{}\" {}: {}", tier.name, draft.volumes.empty() ? "is skipped" : "lacks a drive",
           draft.problems);
    }
    return {};
  }

  Result<> OpenDrive(Draft& draft, const std::filesystem::path& path) {
    auto directory = Directory::Open(path);
    KVTIER_TRY(directory);
    auto device = environment_.open_file(directory->blocks_file(), draft.config.direct_io);
    KVTIER_TRY(device);
    // A lone tier is kept in the hope of room, since the store could not open without it.
    const bool alone = config_.tiers.size() == 1 && !config_.fallback_local;
    struct stat file{};
    if (const uint64_t free = (*device)->FreeBytes();
        !alone && free < draft.config.min_free_bytes + kMinRoomBytes &&
        stat(directory->blocks_file().c_str(), &file) == 0 && file.st_blocks == 0) {
      return Fail(ErrorCode::kIo, "{} has {:.3g} GiB free, and min_free_gb keeps {:.3g} free",
                  path.native(), static_cast<double>(free) / kGiB,
                  static_cast<double>(draft.config.min_free_bytes) / kGiB);
    }
    auto manifest = Manifest::Open(directory->manifest_file());
    KVTIER_TRY(manifest);
    AddVolume(draft, path.native(), *std::move(device), *std::move(manifest));
    draft.folders.push_back(directory->folder());
    directories_->AddOpen(*std::move(directory));
    return {};
  }

  void AddVolume(Draft& draft, const std::string& name, std::unique_ptr<Device> device,
                 std::unique_ptr<Manifest> manifest) const {
    draft.volumes.push_back(std::make_unique<Volume>(name, std::move(device), std::move(manifest),
                                                     config_.circuit_breaker, environment_.clock));
  }

  void NoteIdle(const TierConfig& tier) {
    if (KeepsObjects(tier)) return;
    std::ranges::transform(tier.paths, std::back_inserter(idle_), Directory::FolderFor);
  }

  Result<> ConsiderFallback() {
    const auto& fallback = config_.fallback_local;
    if (!fallback || !fallback->enabled || IsMemoryOnly(config_)) return {};
    if (!Opened(Persists)) {
      Warn("no persistent tier is usable; falling back to {}", fallback->paths.front().native());
      return OpenVolumes(drafts_.emplace_back(Draft{.config = *fallback, .is_fallback = true}));
    }
    NoteIdle(*fallback);
    return {};
  }

  [[nodiscard]] Result<> CheckEnoughOpened() const {
    const bool strict = config_.durability == Durability::kStrict;
    if (Opened(Persists) || (!strict && Opened([](const TierConfig&) { return true; }))) return {};
    std::string problems;
    for (const Draft& draft : drafts_) {
      if (draft.problems.empty()) continue;
      problems += fmt::format("; tier \"{}\": {}", draft.config.name, draft.problems);
    }
    return Fail(ErrorCode::kUnavailable, "no {}tier can be used{}", strict ? "persistent " : "",
                problems);
  }

  /// Settles which folders removals cannot reach, and learns what the open ones have missed.
  Result<> CatchUpOnRemovals() {
    std::vector<std::filesystem::path> keepers;
    for (const Draft& draft : drafts_) {
      std::ranges::copy(draft.folders, std::back_inserter(keepers));
    }
    const size_t open = keepers.size();
    const auto add_if_new = [&](const std::filesystem::path& folder) {
      const bool known = std::ranges::any_of(keepers, [&](const std::filesystem::path& other) {
        std::error_code error;
        return other == folder || equivalent(other, folder, error);
      });
      if (!known) keepers.push_back(folder);
      return !known;
    };
    for (const std::filesystem::path& folder : absent_) {
      if (add_if_new(folder)) directories_->AddAbsent(folder);
    }
    for (const std::filesystem::path& folder : idle_) {
      if (add_if_new(folder)) directories_->AddIdle(folder);
    }
    Generations cleared;
    for (Draft& draft : drafts_) {
      for (const std::filesystem::path& folder : draft.folders) {
        for (size_t i = 0; i < keepers.size(); ++i) {
          const Result<> read = ReadNotes(keepers[i], folder, draft.missed);
          if (i < open) KVTIER_TRY(read);  // A drive that is out cannot be expected to answer.
        }
      }
      Merge(cleared, draft.missed.cleared);
    }
    return directories_->Reconcile(cleared);
  }

  TierSlot MakeSlot(Draft& draft, const std::shared_ptr<WorkerPool>& workers) {
    const TierConfig& tier = draft.config;
    TierSlot slot{.notice = {.name = tier.name,
                             .type = tier.type,
                             .reason = draft.problems,
                             .capacity_bytes = tier.capacity_bytes.value_or(0)},
                  .placement = tier.placement,
                  .is_fallback = draft.is_fallback};
    if (draft.shared) {
      draft.shared->FillIn(slot);
      return slot;
    }
    if (draft.volumes.empty()) {
      slot.notice.state = tier.enabled ? "skipped" : "disabled";
      return slot;
    }
    if (!draft.problems.empty()) slot.notice.state = "degraded";
    if (!memory_in_front_ && tier.type != TierType::kHbm) memory_in_front_ = !Persists(tier);
    slot.tier =
        MakeExtentTier({.config = tier,
                        .volumes = std::move(draft.volumes),
                        .policy = MakePrefixAwareLru,
                        .quotas = QuotasOn(tier, config_),
                        .grace = {Seconds(config_.shared_evict_grace_s), environment_.clock},
                        .workers = workers,
                        .page_cache = tier.page_cache && !memory_in_front_.value_or(false),
                        .stall = Seconds(config_.timeouts.call_s),
                        .is_current = [log = directories_.get()](ScopeStamp stamp) {
                          return log->Generation(stamp.id) == stamp.generation;
                        }});
    return slot;
  }

  /// Removes from a tier what it missed, before anyone can read it.
  Result<> Apply(const MissedRemovals& missed, const std::shared_ptr<Tier>& tier,
                 Pool& pool) const {
    if (!missed.removed.empty()) {
      const Deadline deadline = Now() + Seconds(config_.timeouts.flush_s);
      if (!tier->AwaitRecovery(deadline)) {
        return Fail(ErrorCode::kTimeout, "a manifest with removals to apply did not load in time");
      }
      std::vector<Digest> digests;
      digests.reserve(missed.removed.size());
      for (const auto& [id, plain] : missed.removed) {
        digests.push_back(plain ^ ScopeStamp{id, pool.log().Generation(id)}.Salt());
      }
      std::vector<uint8_t> found(digests.size());
      KVTIER_TRY(pool.stack().Remove({&tier, 1}, digests, found, deadline));
      KVTIER_TRY(tier->Sync(SyncScope::kEverything, deadline));
    }
    DiscardNotes(missed);
    return {};
  }

  const Config& config_;
  const Environment& environment_;
  std::unique_ptr<DirectorySet> directories_ = std::make_unique<DirectorySet>();
  std::vector<Draft> drafts_;
  std::vector<std::filesystem::path> absent_;
  std::vector<std::filesystem::path> idle_;
  std::optional<bool> memory_in_front_;
};

}  // namespace

bool IsMemoryOnly(const Config& config) {
  return std::ranges::any_of(config.tiers, &TierConfig::enabled) &&
         std::ranges::none_of(
             config.tiers, [](const TierConfig& tier) { return tier.enabled && Persists(tier); });
}

bool IsPrivate(const Config& config) { return IsMemoryOnly(config) && config.host.socket.empty(); }

std::shared_ptr<WorkerPool> MakeCopyWorkers(const Config& config) {
  const uint32_t threads = config.copy_threads > 0
                               ? config.copy_threads
                               : std::clamp(UsableCores(), 1U, kMaxDefaultThreads);
  return std::make_shared<WorkerPool>("kvtier-copy", threads, kWorkerSpin);
}

Result<std::unique_ptr<Pool>> OpenPool(const Config& config, const Environment& environment) {
  return Opener(config, environment).Open();
}

}  // namespace kvtier
