#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "kvtier/status.h"

// What the subcommands share.

namespace kvtier {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;
inline constexpr uint64_t kMaxSizeArgument = uint64_t{1} << 50;

CLI::Validator Between(uint64_t low, uint64_t high);
/// Takes units, such as 64K.
CLI::Validator SizeUpTo(uint64_t high);

template <typename T>
CLI::Option* AddList(CLI::App& app, const char* name, std::vector<T>& list, const char* help) {
  return app.add_option(name, list, help)->delimiter(',')->type_name("LIST");
}

template <typename T>
void AddNumber(CLI::App& app, const char* name, T& value, const CLI::Validator& range,
               const char* help) {
  app.add_option(name, value, help)->transform(range)->type_name("N");
}

/// Adds --config.
void AddConfigFile(CLI::App& app, std::string& file);

/// Prints `message`, and returns `status`.
int Complain(int status, std::string_view message);
/// Runs `action` if the subcommand is chosen. An error in its input exits with kExitUsage.
void Perform(CLI::App& app, std::function<Result<>()> action);

}  // namespace kvtier
