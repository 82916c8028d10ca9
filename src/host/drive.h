#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/mount_patience.h"
#include "base/thread.h"
#include "kvtier/config.h"

// A drive that is not open may be unmounted, or may hang whoever touches it.

namespace kvtier {

/// For a question that a working drive answers at once.
inline constexpr auto kGlancePatience = std::chrono::seconds(1);

/// One path or bdev of a disk tier.
struct Drive {
  [[nodiscard]] bool raw() const { return !state.empty(); }
  /// The directory that its folder is in.
  [[nodiscard]] const std::filesystem::path& directory() const { return raw() ? state : path; }
  [[nodiscard]] std::filesystem::path folder() const;

  std::filesystem::path path{};
  std::filesystem::path mount{};
  /// The mount point that was above the path when this process first tried it.
  std::filesystem::path earlier_mount{};
  bool direct_io = true;
  uint64_t min_free_bytes = 0;
  /// For a device, its own part of the tier's state_dir.
  std::filesystem::path state{};
  /// For a bdev, whose `path` is only a name for messages.
  std::optional<SpdkConfig> spdk{};
  std::string bdev{};
};

std::vector<Drive> DrivesOf(const TierConfig& tier);

/// Fails if the filesystem that the drive's folder belongs on is not mounted. It creates nothing.
Result<> CheckMounted(const Drive& drive);
/// CheckMounted(), then Directory::Prepare().
Result<> Prepare(const Drive& drive);
/// The deepest mount point that `path` spells out. It touches no drive.
std::filesystem::path MountPointAbove(const std::filesystem::path& path);

using FileId = std::pair<dev_t, ino_t>;
Result<FileId> IdOf(const std::filesystem::path& file);

/// Runs `ask`, which gives a Result and must own all that it uses, on a thread that is abandoned at
/// the deadline. Until that thread ends, every question about `place` fails at once.
template <typename Ask>
auto AskAt(const std::filesystem::path& place, Deadline deadline, Ask ask) -> decltype(ask()) {
  std::error_code error;
  auto answer = AskMount(absolute(place, error), deadline, std::move(ask));
  if (!answer) return Fail(ErrorCode::kTimeout, "{} did not answer in time", place.native());
  return *std::move(answer);
}

template <typename Ask>
auto AskDrive(const Drive& drive, Deadline deadline, const Ask& ask) {
  return AskAt(drive.folder(), deadline, [drive, ask] { return ask(drive); });
}

/// Asks them all at once.
template <typename Ask>
auto AskDrives(std::span<const Drive> drives, Deadline deadline, const Ask& ask) {
  using Answer = decltype(ask(drives.front()));
  std::vector<std::optional<Answer>> slots(drives.size());
  {
    const auto fill = [&](size_t i) { slots[i].emplace(AskDrive(drives[i], deadline, ask)); };
    std::vector<std::jthread> others;
    for (size_t i = 1; i < drives.size(); ++i)
      others.push_back(StartThread("kvtier-probe", [&fill, i] { fill(i); }));
    if (!drives.empty()) fill(0);
  }
  std::vector<Answer> answers;
  answers.reserve(slots.size());
  for (auto& slot : slots)
    answers.push_back(std::move(slot).value_or(Fail(ErrorCode::kIo, "a drive could not be asked")));
  return answers;
}

}  // namespace kvtier
