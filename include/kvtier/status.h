#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tl/expected.hpp>

#include "kvtier/export.h"

namespace kvtier {

/// What became of one block. After anything but kOk, its buffer's contents are undefined.
enum class Status : uint8_t {
  kOk,
  kMiss,          ///< No tier holds the key.
  kCorrupt,       ///< The stored copy failed verification, and has been dropped.
  kSizeMismatch,  ///< The buffer is not the block's size, or a range passes the block's end.
  kRejected,      ///< There was no room, or a queue stayed full until the deadline.
  kTimeout,       ///< The call's deadline came first.
  kIoError,       ///< A device failed.
};

/// "OK", "MISS", "SIZE_MISMATCH" and so on.
KVTIER_API std::string_view StatusName(Status status);

enum class ErrorCode : uint8_t {
  kInvalidArgument,  ///< Misuse. The call did nothing.
  kConfig,           ///< The configuration is wrong.
  kClosed,           ///< The store is closed, or was inherited through fork().
  kUnavailable,      ///< No tier could be opened, or a bounded queue is full.
  kIo,               ///< A device failed, or an acknowledged put was lost.
  kTimeout,
};

/// Why a whole call failed. The message names the cause and, where there is one, the remedy.
struct Error {
  ErrorCode code;
  std::string message;
};

template <typename T = void>
using Result = tl::expected<T, Error>;

}  // namespace kvtier
