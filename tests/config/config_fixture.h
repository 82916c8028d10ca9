#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "kvtier/config.h"

namespace kvtier::config {

/// Runs each test in a folder of its own, with a home inside it and no config variables set.
class ConfigFixture : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "kvtier-config-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    dir_ = std::filesystem::canonical(pattern);
    std::filesystem::current_path(dir_);
    SetVariable("HOME", dir_ / "home");
    SetVariable("XDG_CACHE_HOME", std::nullopt);
    SetVariable("KVTIER_CONFIG", std::nullopt);
    SetVariable("KVTIER_PYTHON", std::nullopt);
  }

  void TearDown() override {
    for (const auto& [name, value] : saved_variables_) Assign(name, value);
    std::filesystem::current_path(saved_directory_);
    std::filesystem::remove_all(dir_);
  }

  void SetVariable(const std::string& name, const std::optional<std::string>& value) {
    const char* old = std::getenv(name.c_str());
    saved_variables_.emplace(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
    Assign(name, value);
  }

  void Write(const std::filesystem::path& file, std::string_view text) const {
    std::filesystem::create_directories((dir_ / file).parent_path());
    std::ofstream(dir_ / file, std::ios::binary) << text;
  }

  /// Loads `text` as the file "kvtier.yaml".
  [[nodiscard]] Result<Config> Load(std::string_view text) const {
    Write("kvtier.yaml", text);
    return LoadConfig("kvtier.yaml");
  }

  static Config Accepted(const Result<Config>& result) {
    EXPECT_TRUE(result) << result.error().message;
    return result.value();
  }

  template <typename T>
  static std::string Refusal(const Result<T>& result) {
    if (result) return "(accepted)";
    EXPECT_EQ(result.error().code, ErrorCode::kConfig);
    return result.error().message;
  }

  /// Each case is a file's text and part of the error that it must give, at `line`.
  void ExpectRefused(int line,
                     std::initializer_list<std::pair<std::string, std::string>> cases) const {
    for (const auto& [text, message] : cases) {
      EXPECT_THAT(Refusal(Load(text)),
                  testing::AllOf(testing::StartsWith(fmt::format("kvtier.yaml:{}: ", line)),
                                 testing::HasSubstr(message)))
          << text.substr(0, 500);
    }
  }

  std::filesystem::path dir_;

 private:
  static void Assign(const std::string& name, const std::optional<std::string>& value) {
    EXPECT_EQ(value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str()), 0);
  }

  std::filesystem::path saved_directory_ = std::filesystem::current_path();
  std::map<std::string, std::optional<std::string>> saved_variables_;
};

/// A config whose one tier, on line 3, is `{keys}`.
inline std::string WithTier(std::string_view keys) {
  return "storage:\n  tiers:\n    - {" + std::string(keys) + "}\n";
}

inline std::string WithMemory(std::string_view keys) {
  return WithTier("name: dram, type: memory, enabled: true, " + std::string(keys));
}

inline std::string WithDisk(std::string_view keys) {
  return WithTier("name: disk, type: nvme, enabled: true, " + std::string(keys));
}

}  // namespace kvtier::config
