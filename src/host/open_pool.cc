#include "host/open_pool.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "host/directory_set.h"
#include "host/latecomer.h"
#include "host/missed_removals.h"
#include "host/open_local.h"
#include "host/open_shared.h"
#include "host/quotas.h"
#include "host/raw_drive.h"
#include "pool/estimator.h"
#include "pool/recorder.h"

namespace kvtier {
namespace {

constexpr uint32_t kMaxDefaultThreads = 8;

/// A tier of the config on its way to being opened.
struct Draft {
  TierConfig config;
  TierParts parts;
  MissedRemovals missed;
  std::unique_ptr<SharedDraft> shared;
  bool is_fallback = false;
  /// It is skipped for now, and will be tried again.
  bool is_late = false;
};

bool Persists(const TierConfig& tier) { return IsPersistent(tier.type); }

class Opener {
 public:
  Opener(const Config& config, const Environment& environment)
      : config_(config),
        environment_(environment),
        local_(std::make_shared<LocalOpener>(config, environment)) {}

  Result<std::unique_ptr<Pool>> Open() {
    KVTIER_TRY(CheckTenantTags(config_));
    KVTIER_TRY(OpenListedTiers());
    ConsiderFallback();
    KVTIER_TRY(CheckEnoughOpened());
    KVTIER_TRY(CatchUpOnRemovals());

    std::vector<TierSlot> slots;
    slots.reserve(drafts_.size());
    for (Draft& draft : drafts_) slots.push_back(MakeSlot(draft));
    DirectorySet& directories = *directories_;
    auto pool = std::make_unique<Pool>(config_, slots, std::move(directories_));

    const Deadline patience = Now() + Seconds(config_.recovery_wait_s);
    for (size_t i = 0; i < slots.size(); ++i) {
      if (!slots[i].tier) continue;
      slots[i].tier->AwaitRecovery(patience);
      if (auto applied = ApplyMissed(drafts_[i].missed, {&slots[i].tier, 1}, *pool); !applied) {
        slots.clear();  // The pool must be the last to hold its tiers.
        return tl::unexpected(applied.error());
      }
    }
    for (Liaison& liaison : pool->liaisons()) liaison.AwaitStart();
    for (ObjectTier* tier : pool->stack().shared()) tier->janitor().AwaitScan(patience);
    for (Latecomer::Place& place : std::exchange(late_, {}))
      pool->Keep(std::make_shared<Latecomer>(std::move(place), local_, *pool, directories));
    if (!config_.telemetry.listen.value_or("").empty()) StartEstimating(*pool, config_);
    if (!config_.recording.path.empty()) pool->observers().Add(MakeRecorder(config_.recording));
    return pool;
  }

 private:
  [[nodiscard]] bool Opened(bool (*is_kind)(const TierConfig&)) const {
    return std::ranges::any_of(drafts_, [&](const Draft& draft) {
      return (draft.shared ? draft.parts.problems.empty() : !draft.parts.volumes.empty()) &&
             is_kind(draft.config);
    });
  }

  Result<> OpenListedTiers() {
    // The probes of shared tiers run while the others open.
    for (const TierConfig& tier : config_.tiers) {
      Draft& draft = drafts_.emplace_back(Draft{tier});
      if (tier.enabled && KeepsObjects(tier))
        draft.shared =
            std::make_unique<SharedDraft>(tier, config_, QuotasOn(tier, config_), environment_);
    }
    std::vector<Draft*> disks;
    for (Draft& draft : drafts_) {
      const TierConfig& tier = draft.config;
      if (!tier.enabled) {
        Warn("tier \"{}\" is listed but not enabled; add \"enabled: true\" to use it", tier.name);
        NoteIdle(tier);
      } else if (!Persists(tier)) {
        KVTIER_TRY(local_->OpenMemory(tier, draft.parts));
        WarnOfProblems(draft);
      } else if (!draft.shared) {
        disks.push_back(&draft);
      }
    }
    OpenDisks(disks);
    for (Draft& draft : drafts_) {
      if (draft.shared) draft.parts.problems = draft.shared->Problem();
    }
    return {};
  }

  void OpenDisks(const std::vector<Draft*>& disks) {
    std::vector<Drive> drives;
    for (const Draft* draft : disks)
      std::ranges::move(DrivesOf(draft->config), std::back_inserter(drives));
    // Whether the fallback has a seat, and under what name, is the election's business.
    const bool seated = std::ranges::none_of(disks, &Draft::is_fallback);
    auto opened =
        local_->OpenDrives(drives, seated, Now() + environment_.patience + StartTimeOf(drives));
    for (size_t i = 0; Draft* draft : disks) {
      for (const size_t end = i + DrivesOf(draft->config).size(); i < end; ++i) {
        if (opened[i]) {
          directories_->AddOpen(local_->Keep(*std::move(opened[i]), draft->parts));
        } else {
          draft->parts.AddProblem(opened[i].error());
          absent_.emplace_back(drives[i], draft->config.name);
        }
      }
      draft->is_late = seated && draft->parts.volumes.empty();
      WarnOfProblems(*draft);
    }
  }

  static void WarnOfProblems(const Draft& draft) {
    if (draft.parts.problems.empty()) return;
    Warn("tier \"{}\" {}: {}", draft.config.name,
         draft.parts.volumes.empty() ? "is skipped" : "lacks a drive", draft.parts.problems);
  }

  void NoteIdle(const TierConfig& tier) {
    if (!KeepsObjects(tier)) std::ranges::move(DrivesOf(tier), std::back_inserter(idle_));
  }

  void ConsiderFallback() {
    const auto& fallback = config_.fallback_local;
    if (!fallback || !fallback->enabled || IsMemoryOnly(config_)) return;
    if (Opened(Persists)) return NoteIdle(*fallback);
    Warn("no persistent tier is usable; falling back to {}", fallback->paths.front().native());
    OpenDisks({&drafts_.emplace_back(Draft{.config = *fallback, .is_fallback = true})});
  }

  [[nodiscard]] Result<> CheckEnoughOpened() const {
    const bool strict = config_.durability == Durability::kStrict;
    if (Opened(Persists) || (!strict && Opened([](const TierConfig&) { return true; }))) return {};
    std::string problems;
    for (const Draft& draft : drafts_) {
      if (draft.parts.problems.empty()) continue;
      problems += fmt::format("; tier \"{}\": {}", draft.config.name, draft.parts.problems);
    }
    return Fail(ErrorCode::kUnavailable, "no {}tier can be used{}", strict ? "persistent " : "",
                problems);
  }

  /// Settles which folders removals cannot reach, and learns what the open ones have missed.
  Result<> CatchUpOnRemovals() {
    for (const auto& [drive, tier] : absent_) {
      if (directories_->AddAbsent(drive)) continue;
      // The pool has that folder under another name, so it will never be this tier's.
      for (Draft& draft : drafts_) draft.is_late &= draft.config.name != tier;
    }
    for (const Drive& drive : idle_) directories_->AddIdle(drive);
    Generations cleared;
    for (Draft& draft : drafts_) {
      KVTIER_TRY(directories_->ReadMissed(draft.parts.folders, draft.missed));
      Merge(cleared, draft.missed.cleared);
    }
    return directories_->Reconcile(cleared);
  }

  TierSlot MakeSlot(Draft& draft) {
    const TierConfig& tier = draft.config;
    TierSlot slot{.notice = {.name = tier.name,
                             .type = tier.type,
                             .reason = draft.parts.problems,
                             .capacity_bytes = tier.capacity_bytes.value_or(0)},
                  .placement = tier.placement,
                  .is_fallback = draft.is_fallback};
    if (draft.shared) {
      draft.shared->FillIn(slot);
      return slot;
    }
    if (draft.parts.volumes.empty()) {
      slot.notice.state = tier.enabled ? "skipped" : "disabled";
      if (!draft.is_late) return slot;
    } else if (!draft.parts.problems.empty()) {
      slot.notice.state = "degraded";
    }
    if (!memory_in_front_ && tier.type != TierType::kHbm) memory_in_front_ = !Persists(tier);
    const bool behind_memory = memory_in_front_.value_or(false);
    if (draft.is_late) {
      late_.push_back({tier, std::make_shared<LateTier>(slot.notice), behind_memory});
      slot.tier = late_.back().tier;
      slot.notice.state.clear();  // The tier speaks for itself.
    } else {
      slot.tier =
          local_->MakeTier(tier, std::move(draft.parts.volumes), behind_memory, *directories_);
    }
    return slot;
  }

  const Config& config_;
  const Environment& environment_;
  const std::shared_ptr<const LocalOpener> local_;
  std::unique_ptr<DirectorySet> directories_ = std::make_unique<DirectorySet>();
  std::vector<Draft> drafts_;
  std::vector<std::pair<Drive, std::string>> absent_;  // With the tier's name.
  std::vector<Drive> idle_;
  std::vector<Latecomer::Place> late_;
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
