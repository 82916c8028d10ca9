#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "base/filesystem.h"
#include "config/config_fixture.h"
#include "config/schema.h"

namespace kvtier::config {
namespace {

namespace fs = std::filesystem;
using ConfigDocs = ConfigFixture;

std::vector<std::string> YamlBlocks(const fs::path& page) {
  std::ifstream stream(page);
  std::vector<std::string> blocks;
  bool inside = false;
  for (std::string line; std::getline(stream, line);) {
    if (line.find("```") != std::string::npos) {
      inside = line.ends_with("```yaml");
      if (inside) blocks.emplace_back();
    } else if (inside) {
      blocks.back() += line + '\n';
    }
  }
  return blocks;
}

TEST_F(ConfigDocs, EveryYamlExampleLoads) {
  std::vector<fs::path> pages = {KVTIER_SOURCE_DIR "/README.md"};
  for (const fs::path& page : fs::directory_iterator(KVTIER_SOURCE_DIR "/docs")) {
    if (page.extension() == ".md") pages.push_back(page);
  }
  int examples = 0;
  for (const fs::path& page : pages) {
    for (const std::string& block : YamlBlocks(page)) {
      const Result<Config> config = Load(block);
      EXPECT_TRUE(config) << page << ": " << config.error().message << '\n' << block;
      ++examples;
    }
  }
  EXPECT_GT(examples, 0);
}

TEST_F(ConfigDocs, TheManualNamesEveryKey) {
  const std::string manual = ReadFile(KVTIER_SOURCE_DIR "/docs/configuration.md").value();
  for (const std::string_view key : KeysOf(kAnyLevel)) {
    EXPECT_THAT(manual, testing::ContainsRegex("[`.]" + std::string(key) + "[`.]"));
  }
}

}  // namespace
}  // namespace kvtier::config
