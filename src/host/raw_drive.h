#pragma once

#include <memory>
#include <span>

#include "device/label.h"
#include "device/raw_device.h"
#include "host/directory.h"
#include "host/drive.h"
#include "tier/manifest.h"

// A raw drive holds only blocks and a label. Its folder is elsewhere, and so may be lost, be
// restored from a backup, or be that of another drive which once had its name.

namespace kvtier {

bool UsesSpdk(const Config& config);
/// How much longer than others these drives may take to open for the first time.
std::chrono::seconds StartTimeOf(std::span<const Drive> drives);

/// Whether or not it is formatted.
Result<std::shared_ptr<Device>> OpenWholeDrive(const Drive& drive, RawAccess access);
/// A device without a label is neither claimed nor opened for writing.
Result<std::shared_ptr<Label>> OpenFormatted(const Drive& drive, RawAccess access);

/// Which of a folder's files know of every removal and clear that the drive has seen.
struct Currency {
  [[nodiscard]] bool any() const { return manifest || removals; }

  bool manifest = false;
  bool removals = false;
};
/// `manifest` may be null.
Currency CurrencyOf(Label& label, const std::filesystem::path& folder,
                    const Generations& generations, const Manifest* manifest);
/// The same for a folder that is not open. It changes no file.
Currency CurrencyOf(Label& label, const std::filesystem::path& folder);

/// Discards the files that are not current, and makes the folder the drive's.
Result<> Bind(const Drive& drive, const std::shared_ptr<Label>& label, Directory& directory,
              Manifest& manifest);

}  // namespace kvtier
