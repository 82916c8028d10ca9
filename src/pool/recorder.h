#pragma once

#include <memory>

#include "kvtier/config.h"
#include "pool/observer.h"

namespace kvtier {

/// Appends the calls that it observes to a file, from a thread of its own. Whatever goes wrong
/// costs records and a warning. Its destructor waits a second at most.
std::shared_ptr<CallObserver> MakeRecorder(const RecordingConfig& config);

}  // namespace kvtier
