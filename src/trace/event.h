#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvtier/status.h"

// What every format of trace is read into.

namespace kvtier::trace {

enum class Action : uint8_t {
  kRequest,  ///< A whole prompt: look its chain up, read what is there, and store the rest.
  kLookup,
  kContains,
  kTouch,
  kPrefetch,
  kGet,
  kGetRanges,
  kPut,
  kRemove,
  kClear,
};

struct BlockRef {
  uint64_t id = 0;
  std::optional<uint64_t> parent{};  ///< In a put.
  uint64_t size = 0;                 ///< The bytes to move, or 0 if the trace does not say.
  bool ok = true;                    ///< How it ended when the trace was made.
};

struct Event {
  Action action = Action::kRequest;
  uint64_t time_ns = 0;
  uint64_t scope = 0;
  uint64_t tokens = 0;  ///< Of a request, or 0 if the trace does not say.
  std::vector<BlockRef> blocks;
};

/// What a trace is known to lack.
struct Gaps {
  uint64_t dropped_calls = 0;
  uint64_t cut_records = 0;
  bool full = false;
  bool misses = false;  ///< Its writer leaves them out.
};

class EventReader {
 public:
  EventReader() = default;
  EventReader(const EventReader&) = delete;
  EventReader& operator=(const EventReader&) = delete;
  virtual ~EventReader() = default;

  /// False at the end. An error names the place.
  virtual Result<bool> Next(Event& event) = 0;
  [[nodiscard]] virtual std::string_view format() const = 0;
  [[nodiscard]] virtual Gaps gaps() const { return {}; }
};

}  // namespace kvtier::trace
