#pragma once

#include <cstdint>
#include <functional>
#include <thread>

namespace kvtier {

/// Starts a thread that takes none of the host program's signals, and whose exceptions are logged
/// instead of ending the process. `name` is a literal of at most 15 characters.
std::jthread StartThread(const char* name, std::function<void()> body);

/// Runs `step`. Logs an exception, such as std::bad_alloc, and returns false.
bool Survive(const char* what, const std::function<void()>& step);

/// The cores that this process may run on.
uint32_t UsableCores();

}  // namespace kvtier
