#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kvtier/status.h"

// The commands that look after a store. Each prints its findings. docs/commands.md describes them.

namespace kvtier::admin {

struct Options {
  std::string config_file;  ///< Empty means KVTIER_CONFIG, or the defaults.
  bool json = false;
};

Result<> Doctor(const Options& options);

/// With `watch`, it goes on until it is interrupted.
Result<> ShowStatus(const Options& options, bool watch);

struct FsckOptions {
  bool repair = false;
  bool rebuild = false;
  bool trust_tenants = false;
  bool shared = false;
};
Result<> Fsck(const Options& options, const FsckOptions& fsck);

/// Either devices, or the name of a raw tier of the config.
struct FormatOptions {
  std::vector<std::string> devices;
  std::string tier;
  bool force = false;
};
Result<> Format(const Options& options, const FormatOptions& format);

/// `chosen` has none, one to show in full, or two to compare.
Result<> ShowNamespaces(const Options& options, const std::vector<std::string>& chosen);

struct ClearChoice {
  std::optional<std::string> name;
  std::optional<std::string> id;
  std::optional<std::string> tenant;
  bool all = false;
};
Result<> Clear(const Options& options, const ClearChoice& choice);

Result<> SwitchTier(const Options& options, const std::string& name, bool enabled);
Result<> SwitchBypass(const Options& options, bool on);

struct DrainOptions {
  uint64_t timeout_s = 600;
  bool cancel = false;
};
Result<> Drain(const Options& options, const DrainOptions& drain);

Result<> ShowConfig(const Options& options);

}  // namespace kvtier::admin
