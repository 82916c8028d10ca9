#pragma once

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "host/protocol/channel.h"

// An input is two bytes, which choose the side under test and its circumstances, and then all that
// the other side sends, as it goes over the socket.

namespace kvtier::fuzz {

inline constexpr size_t kPrefixBytes = 2;
enum Side : uint8_t {
  kOwnerOfTrusted,
  kOwnerOfStranger,
  kClient,
  kPeerServer,
  kPeerClient,
  kSides
};

/// Each side has this block under the key "k0".
inline const std::string kBlock(5000, 'b');

template <typename Type, typename Message>
void AddFrame(std::string& input, Type type, const Message& message) {
  wire::Encoder body;
  body.Put(type);
  body.Put(message);
  const auto size = static_cast<uint32_t>(body.bytes().size());
  input.append(reinterpret_cast<const char*>(&size), sizeof(size));
  input.append(reinterpret_cast<const char*>(body.bytes().data()), size);
}

/// Makes an input of valid messages.
template <typename... Messages>
std::string Seed(Side side, uint8_t variant, const Messages&... messages) {
  std::string input = {static_cast<char>(side), static_cast<char>(variant)};
  (AddFrame(input, wire::TypeOf<Messages>(), messages), ...);
  return input;
}

/// Cuts a stream into messages, each with its length. The last may be incomplete.
std::vector<std::string_view> Split(std::string_view stream);

inline void Require(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  std::fprintf(stderr, "%s:%u: requirement failed\n", where.file_name(), where.line());
  std::abort();
}

/// A folder that is removed at exit.
const std::filesystem::path& Scratch();

std::vector<std::string> OwnerSeeds();
void RunOwner(bool stranger, uint8_t variant, std::string_view stream);
std::vector<std::string> ClientSeeds();
void RunClient(uint8_t variant, std::string_view stream);
std::vector<std::string> PeerSeeds();
void RunPeerServer(std::string_view stream);
void RunPeerClient(uint8_t variant, std::string_view stream);

}  // namespace kvtier::fuzz
