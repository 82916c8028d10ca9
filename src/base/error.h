#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "kvtier/status.h"

namespace kvtier {

template <typename... Args>
tl::unexpected<Error> Fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  return tl::unexpected(Error{code, fmt::format(format, std::forward<Args>(args)...)});
}

inline std::string ErrnoText(int error) { return std::generic_category().message(error); }

/// "cannot `action` `object`: No such file or directory".
inline tl::unexpected<Error> FailErrno(std::string_view action, std::string_view object,
                                       int error = errno) {
  return Fail(ErrorCode::kIo, "cannot {} {}: {}", action, object, ErrnoText(error));
}

/// What the blocks of a call get when a step that they all depend on fails.
inline Status StatusFor(const Error& error) {
  return error.code == ErrorCode::kTimeout ? Status::kTimeout : Status::kIoError;
}

}  // namespace kvtier

/// Returns from the calling function if `result` holds an error.
#define KVTIER_TRY(result)                           \
  do {                                               \
    if (auto&& try_result = (result); !try_result) { \
      return tl::unexpected(try_result.error());     \
    }                                                \
  } while (false)
