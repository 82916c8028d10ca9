#include "trace/readers.h"

#include <utility>

#include "base/error.h"
#include "pool/recording_format.h"
#include "pool/umbp_trace_format.h"

namespace kvtier::trace {

Result<std::unique_ptr<EventReader>> MakeReader(Input input) {
  const Result<std::string_view> start = input.Peek(recording::kMagic.size());
  KVTIER_TRY(start);
  if (start->starts_with(recording::kMagic)) return MakeRecordingReader(std::move(input));
  if (start->starts_with(umbp_trace::kMagic)) return MakeUmbpReader(std::move(input));
  return MakeMooncakeReader(std::move(input));
}

}  // namespace kvtier::trace
