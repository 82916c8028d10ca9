#pragma once

#include <memory>

#include "trace/event.h"
#include "trace/input.h"

namespace kvtier::trace {

/// One JSON object a line, with `timestamp` in milliseconds, `hash_ids` and maybe `input_length`.
std::unique_ptr<EventReader> MakeMooncakeReader(Input input);
std::unique_ptr<EventReader> MakeRecordingReader(Input input);
/// One of UMBP's workload traces, or several joined end to end.
std::unique_ptr<EventReader> MakeUmbpReader(Input input);

/// Chooses by the content.
Result<std::unique_ptr<EventReader>> MakeReader(Input input);

}  // namespace kvtier::trace
