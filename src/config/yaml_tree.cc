#include "config/yaml_tree.h"

#include <yaml-cpp/binary.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <sstream>
#include <utility>

#include "config/problem.h"

namespace kvtier::config {
namespace {

constexpr size_t kMaxDepth = 32;
constexpr size_t kMaxExpandedBytes = size_t{1} << 20;
constexpr size_t kBytesPerValue = 16;  // Charged on top of a value's text.
constexpr size_t kEscapeBytes = 6;

Place At(const YAML::Mark& mark) { return {.line = mark.line + 1}; }

/// Refuses tags such as !env and !include, whose values would otherwise be taken literally.
void CheckTag(const YAML::Mark& mark, std::string_view tag) {
  if (tag != "?" && tag != "!" && !tag.starts_with("tag:yaml.org,2002:")) {
    throw Problem(At(mark), "the YAML tag {} is not supported; write the value itself", Quote(tag));
  }
}

std::string DecodeBinary(const YAML::Mark& mark, std::string base64) {
  std::erase_if(base64, [](char letter) { return letter == ' ' || letter == '\n'; });
  // yaml-cpp looks each byte up in a table by its signed value, and overlooks a short tail.
  if (std::ranges::all_of(base64, [](unsigned char byte) { return byte < 0x80; })) {
    const std::vector<unsigned char> bytes = YAML::DecodeBase64(base64);
    if (YAML::EncodeBase64(bytes.data(), bytes.size()) == base64)
      return {bytes.begin(), bytes.end()};
  }
  throw Problem(At(mark), "the !!binary value {} is not base64", Quote(base64));
}

/// Builds the tree from the parser's events, and stops the parser at the first limit passed.
class TreeBuilder final : public YAML::EventHandler {
 public:
  [[nodiscard]] std::shared_ptr<const Node> root() const { return root_; }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // At a token that cannot start a value, yaml-cpp yields empty documents without end.
    if (std::exchange(document_start_, mark.pos) == mark.pos) {
      throw Problem(At(mark), "invalid YAML: stray character at column {}", mark.column + 1);
    }
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Open(Node::Kind::kNull, mark, anchor);
    Close();
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    CheckTag(mark, tag);
    const bool literal = tag == "tag:yaml.org,2002:binary";
    Open(Node::Kind::kScalar, mark, anchor, literal ? DecodeBinary(mark, value) : value);
    open_.back().node->literal = literal;
    Close();
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    CheckTag(mark, tag);
    Open(Node::Kind::kList, mark, anchor);
  }
  void OnSequenceEnd() override { Close(); }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    CheckTag(mark, tag);
    Open(Node::Kind::kMap, mark, anchor);
  }
  void OnMapEnd() override { Close(); }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchored_.find(anchor);
    if (found == anchored_.end()) {
      throw Problem(At(mark), "this alias is inside the value that it refers to");
    }
    const Subtree& target = found->second;
    Charge(mark, target.bytes, target.height);
    target.node->aliased = true;
    Attach(target);
  }

 private:
  /// A node with the size that it would have if its aliases were copies.
  struct Subtree {
    std::shared_ptr<Node> node;
    YAML::anchor_t anchor;
    size_t bytes;
    size_t height;
  };

  void Charge(const YAML::Mark& mark, size_t bytes, size_t height) {
    if (open_.size() + height > kMaxDepth) {
      throw Problem(At(mark), "values are nested more than {} deep", kMaxDepth);
    }
    expanded_bytes_ += bytes;
    if (expanded_bytes_ > kMaxExpandedBytes) {
      throw Problem(At(mark), "too many values: with aliases expanded they pass {} MiB",
                    kMaxExpandedBytes >> 20);
    }
  }

  void Open(Node::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor,
            const std::string& text = {}) {
    if (open_.empty() && kind != Node::Kind::kNull && root_->kind != Node::Kind::kNull) {
      throw Problem(At(mark),
                    "a second YAML document starts here, but a config is one document; remove the "
                    "\"---\" above it, or check the indentation");
    }
    const size_t bytes = kBytesPerValue + text.size();
    Charge(mark, bytes, 1);
    open_.push_back({std::make_shared<Node>(Node{kind, At(mark).line, text}), anchor, bytes, 1});
  }

  void Close() {
    const Subtree done = std::move(open_.back());
    open_.pop_back();
    if (done.anchor != YAML::NullAnchor) anchored_.insert_or_assign(done.anchor, done);
    Attach(done);
  }

  void Attach(const Subtree& child) {
    if (open_.empty()) {
      if (child.node->kind != Node::Kind::kNull) root_ = child.node;
      return;
    }
    Subtree& parent = open_.back();
    parent.node->children.push_back(child.node);
    parent.bytes += child.bytes;
    parent.height = std::max(parent.height, child.height + 1);
  }

  std::shared_ptr<const Node> root_ = std::make_shared<Node>();
  std::vector<Subtree> open_;
  std::map<YAML::anchor_t, Subtree> anchored_;
  size_t expanded_bytes_ = 0;
  int document_start_ = -1;
};

/// The code of the "\uXXXX" at `at`, or 0 if there is none.
uint32_t EscapeAt(std::string_view text, size_t at) {
  const std::string_view escape = text.substr(std::min(at, text.size()), kEscapeBytes);
  uint32_t code = 0;
  if (escape.starts_with("\\u"))
    std::from_chars(escape.data() + 2, escape.data() + escape.size(), code, 16);
  return code;
}

/// JSON writers escape a character past U+FFFF as two UTF-16 halves, which yaml-cpp refuses.
void JoinSurrogatePairs(std::string& json) {
  for (size_t i = json.find('\\'); i != std::string::npos; i = json.find('\\', i + 2)) {
    const uint32_t high = EscapeAt(json, i) - 0xd800;
    const uint32_t low = EscapeAt(json, i + kEscapeBytes) - 0xdc00;
    if (high >= 0x400 || low >= 0x400) continue;
    json.replace(i, 2 * kEscapeBytes, fmt::format("\\U{:08x}", 0x10000 + (high << 10) + low));
  }
}

/// Deals with two bytes that yaml-cpp misreads in silence. It takes a NUL for an escape, and it
/// does not end a line at a lone CR, so that a comment would hide all that follows.
std::string PrepareForParser(std::string text) {
  // By YAML's rule these open UTF-16 or UTF-32, where either byte may be part of a letter.
  if (text.find_first_of(std::string_view("\0\xfe\xff", 3)) < 2) return text;
  int line = 1;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\0') throw Problem({.line = line}, "this line holds a NUL byte; remove it");
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
    if (text[i] == '\n') ++line;
  }
  if (text.starts_with('{')) JoinSurrogatePairs(text);
  return text;
}

bool IsIndentedWithTab(std::string_view text, int line) {
  for (int skipped = 1; skipped < line; ++skipped) text.remove_prefix(text.find('\n') + 1);
  const size_t indent = text.find_first_not_of(' ');
  return indent != std::string_view::npos && text[indent] == '\t';
}

/// The parser's own words for the commonest slips do not name them.
std::string Explain(const YAML::Exception& error, std::string_view text) {
  if (IsIndentedWithTab(text, At(error.mark).line)) return "a tab indents this line; use spaces";
  if (error.msg == YAML::ErrorMsg::END_OF_MAP_FLOW) return "a \",\" or \"}\" is missing by here";
  if (error.msg == YAML::ErrorMsg::END_OF_SEQ_FLOW) return "a \",\" or \"]\" is missing by here";
  if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) return "a quote above is never closed";
  if (error.msg == YAML::ErrorMsg::UNKNOWN_TOKEN) {
    return fmt::format("nothing can start with the character at column {}; quote or remove it",
                       error.mark.column + 1);
  }
  if (const size_t space = text.find(":\u00a0"); space != std::string_view::npos) {
    return fmt::format("a no-break space follows the colon on line {}; type a plain one",
                       1 + std::ranges::count(text.substr(0, space), '\n'));
  }
  // The message may hold raw bytes of the input.
  return Quote(error.msg) + "; check the indentation, colons and quotes here and on the line above";
}

}  // namespace

void CheckConfigSize(uint64_t size_bytes) {
  if (size_bytes > kMaxConfigBytes) {
    throw Problem({}, "the config is {} bytes, but the limit is {} KiB", size_bytes,
                  kMaxConfigBytes >> 10);
  }
}

std::shared_ptr<const Node> ParseYaml(std::string_view text) {
  CheckConfigSize(text.size());
  std::istringstream stream(PrepareForParser(std::string(text)));
  TreeBuilder builder;
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    throw Problem(At(error.mark), "invalid YAML: {}", Explain(error, stream.view()));
  }
  return builder.root();
}

}  // namespace kvtier::config
