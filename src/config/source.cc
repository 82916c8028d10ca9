#include "config/source.h"

#include "config/rules.h"

namespace kvtier::config {
namespace {

namespace fs = std::filesystem;

/// Refuses what would silently become a local folder named "$USER" or "s3:".
const std::string& PathText(const Value& value, std::string_view expected) {
  // To YAML, a bare ~ is null.
  const std::string& path = value.Text(expected);
  CheckPath(path, value.place());
  if (value.node().literal) return path;
  const auto has = [&path](std::string_view part) { return path.find(part) != std::string::npos; };
  if (path.starts_with('$') || has("/$") || has("${")) {
    throw value.Mismatch("written out in full, since variables are not expanded (\"~\" is)");
  }
  if (has("://")) throw value.Mismatch("a local path, not a URL");
  return path;
}

}  // namespace

fs::path Normalize(const fs::path& path) { return (path / "").lexically_normal().parent_path(); }

fs::path Source::ReadPath(const Value& value, std::string_view expected,
                          const fs::path& start) const {
  const std::string& text = PathText(value, expected);
  const bool literal = value.node().literal;
  const fs::path expanded = literal ? fs::path(text) : environment_.ExpandHome(text, value.place());
  std::error_code error;
  const fs::path path = fs::absolute(start / expanded, error);
  if (error) {
    throw Problem(value.place(), "cannot find the working directory, where {} starts: {}",
                  Quote(text), error.message());
  }
  return literal ? path : Normalize(path);
}

fs::path Source::ReadProgram(const Value& value) const {
  constexpr std::string_view kExpected = "a program's name or path";
  const std::string& text = PathText(value, kExpected);
  return text.find('/') == std::string::npos ? fs::path(text) : ReadPath(value, kExpected);
}

void Source::Remember(const Section& section) {
  for (const Value& entry : section.entries()) Remember(entry.place().key, entry);
}

Place Source::Locate(const std::string& key) const {
  for (size_t end = key.size(); end != std::string::npos && end > 0;
       end = key.find_last_of(".[", end - 1)) {
    if (const auto found = places_.find(key.substr(0, end)); found != places_.end()) {
      return end == key.size() ? found->second : Place{key, found->second.line};
    }
  }
  return {key};
}

}  // namespace kvtier::config
