#include "config/observation_sections.h"

#include "base/address.h"
#include "config/rules.h"

namespace kvtier::config {

void ReadObservation(const Section& top, Config& config, Source& source) {
  const Section telemetry = top.Child("telemetry", kTelemetry);
  source.Remember(telemetry);
  if (const auto listen = telemetry.Find("listen")) {
    const std::string& text = listen->Text("HOST:PORT, or off");
    config.telemetry.listen = text == "off" ? "" : text;
  }
  config.telemetry.token_file = source.ReadPathIfAny(telemetry, "token_file", kTokenExpected);
  telemetry.Read("log_level", kLogLevels, config.telemetry.log_level);
  telemetry.Read("timing", config.telemetry.timing);

  const Section recording = top.Child("recording", kRecording);
  source.Remember(recording);
  config.recording.path = source.ReadPathIfAny(recording, "path", "the path of a file to write");
  recording.ReadBytes(kMaxGb, config.recording.max_bytes);
}

void CheckObservation(const Config& config) {
  const TelemetryConfig& telemetry = config.telemetry;
  CheckPathIfSet(telemetry.token_file, At("telemetry", "token_file"));
  if (const std::string text = telemetry.listen.value_or(""); !text.empty()) {
    const Place place = At("telemetry", "listen");
    const std::optional<HostPort> listen = HostPort::Parse(text);
    if (!listen)
      throw Problem(place, "listen is {}, but must be HOST:PORT, such as 127.0.0.1:9400, or off",
                    Quote(text));
    if (!IsLoopback(listen->host) && telemetry.token_file.empty())
      throw Problem(place, "{} is beyond loopback, so telemetry needs a token_file", Quote(text));
  }
  CheckPathIfSet(config.recording.path, At("recording", "path"));
  kMaxGb.Check(InGibibytes(config.recording.max_bytes), At("recording", kMaxGb.key));
}

}  // namespace kvtier::config
