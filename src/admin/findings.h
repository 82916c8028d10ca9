#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "admin/owner_line.h"
#include "host/drive.h"

// What `kvtier doctor` looks at.

namespace kvtier::admin {

struct Finding {
  enum class Grade : uint8_t {
    kOk,
    kWarning,  ///< It works, but not as well as it could.
    kError,    ///< Something that is configured cannot work.
  };

  Grade grade;
  std::string subject;
  std::string text;
  std::string fix{};
};
using Findings = std::vector<Finding>;
using Grade = Finding::Grade;

/// `owner` is null unless one is running.
void ExamineTiers(const Config& config, const wire::Report* owner, Findings& findings);
void ExamineRaw(const TierConfig& tier, const wire::Report* owner, Findings& findings);
/// Whether a store could keep the drive's folder.
Result<> ProbeDirectoryOf(const Drive& drive);
void ExamineMachine(const Config& config, Findings& findings);

}  // namespace kvtier::admin
