#include "pool/umbp_trace_writer.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "pool/recording_file.h"

namespace kvtier::umbp_trace {
namespace {

constexpr int kMaxWriters = 1024;

void PutVarint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

void PutTag(std::string& out, uint8_t field, Wire wire) {
  out += static_cast<char>(field << 3 | static_cast<uint8_t>(wire));
}

void PutField(std::string& out, uint8_t field, uint64_t value) {
  if (value == 0) return;
  PutTag(out, field, Wire::kVarint);
  PutVarint(out, value);
}

void PutField(std::string& out, uint8_t field, std::string_view bytes) {
  PutTag(out, field, Wire::kBytes);
  PutVarint(out, bytes.size());
  out += bytes;
}

/// Adds what `fill` adds, after its length.
template <typename Fill>
void PutRecord(std::string& out, Fill fill) {
  const size_t start = out.size();
  out.append(sizeof(uint32_t), '\0');
  fill();
  Emit(reinterpret_cast<std::byte*>(&out[start]),
       static_cast<uint32_t>(out.size() - start - sizeof(uint32_t)));
}

std::string Introduction(uint64_t seed) {
  std::string out(kEnvelope);
  const auto put_entry = [&](std::string_view name, std::string_view value) {
    std::string pair;
    PutField(pair, entry::kName, name);
    PutField(pair, entry::kValue, value);
    PutField(out, header::kMetadata, pair);
  };
  PutRecord(out, [&] {
    PutField(out, header::kSchemaVersion, kSchema);
    PutField(out, header::kTimeUnit, kNanoseconds);
    PutField(out, header::kSeed, seed);
    // These tell UMBP's replay that keys may be written twice, and payloads are not its own.
    put_entry("source", "production");
    put_entry("payload_mode", "external");
    put_entry(kStartEntry, std::to_string(WallNanoseconds()));
  });
  return out;
}

class Sink final : public SpoolSink {
 public:
  Sink(std::filesystem::path path, uint64_t seed)
      : path_(std::move(path)), introduction_(Introduction(seed)) {}

  Opening Open() override {
    const Result<> opened = Start();
    if (!opened) Warn("no workload trace is recorded: {}", opened.error().message);
    return opened ? Opening::kOpen : Opening::kNever;
  }

  bool Write(std::vector<std::byte>& batch, uint64_t /*calls*/, uint64_t dropped) override {
    const Result<> written = batch.empty() ? Result<>() : file_->Append(batch);
    if ((!written || dropped > 0) && !std::exchange(warned_, true)) {
      Warn("calls are missing from the workload trace: {}",
           written ? "its disk is too slow" : written.error().message);
    }
    return true;
  }

 private:
  Result<> Start() {
    RecordingConfig config{.path = path_, .max_bytes = UINT64_MAX};
    auto file = RecordingFile::Open(config, kMagic);
    for (int n = 1; n < kMaxWriters && !file && file.error().code == ErrorCode::kUnavailable; ++n) {
      config.path = fmt::format("{}.{}", path_.native(), n);
      file = RecordingFile::Open(config, kMagic);
    }
    KVTIER_TRY(file);
    file_ = *std::move(file);
    KVTIER_TRY(file_->Empty());
    return file_->Append(std::as_bytes(std::span(introduction_)));
  }

  const std::filesystem::path path_;
  const std::string introduction_;
  std::optional<RecordingFile> file_;
  bool warned_ = false;
};

}  // namespace

Writer::Writer(std::filesystem::path path, uint32_t client_id, uint64_t seed)
    : client_id_(client_id), spool_(std::make_unique<Sink>(std::move(path), seed)) {}

void Writer::Add(Operation operation, std::span<const Value> values) {
  const auto fits = [](const Value& value) {
    return !value.key.empty() && value.key.size() <= kLongestKey;
  };
  if (spool_.ended() || std::ranges::none_of(values, fits)) return;
  std::string out;
  out.reserve(std::min(values.size() * (values.front().key.size() + 48), Spool::kBufferBytes));
  const std::scoped_lock lock(mutex_);
  // Fields may come in any order, so those of the whole call are coded once.
  std::string common;
  PutField(common, event::kTime, (Now() - start_) / std::chrono::nanoseconds(1));
  PutField(common, event::kClient, client_id_);
  PutField(common, event::kOperation, static_cast<uint64_t>(operation));
  PutField(common, event::kBatch, ++batches_);
  for (const Value& value : values) {
    if (out.size() > Spool::kBufferBytes) break;  // It will be dropped.
    if (!fits(value)) continue;
    PutRecord(out, [&] {
      out += common;
      PutField(out, event::kOperationId, ++operations_);
      PutField(out, event::kKey, value.key);
      PutField(out, event::kSize, value.size);
    });
  }
  spool_.Add(std::as_bytes(std::span(out)));
}

}  // namespace kvtier::umbp_trace
