#include "config/shared_reader.h"

#include <optional>
#include <string>
#include <string_view>

namespace kvtier::config {
namespace {

/// For a key that a password may have strayed into: no message shows the value.
void ReadUnseen(const Section& section, std::string_view key, std::string& target) {
  const std::optional<Value> value = section.Find(key);
  if (!value) return;
  if (value->node().kind != Node::Kind::kScalar) throw value->Mismatch("text");
  target = value->node().text;
}

void ReadMountedKeys(const Section& section, const Source& source, TierConfig& tier) {
  tier.min_free_bytes = 0;
  section.ReadBytes(kMinFreeGb, tier.min_free_bytes);
  if (const auto direct_io = section.Find("direct_io")) std::ignore = direct_io->Bool();

  tier.mount = ReadMount(section, source);
  if (const auto path = section.Find("path")) {
    constexpr std::string_view kExpected = "one directory, such as /mnt/kvcache/kv";
    tier.paths = {tier.mount.empty() ? source.ReadPath(*path, kExpected)
                                     : source.ReadPath(*path, kExpected, tier.mount)};
  } else if (tier.type == TierType::kOntap && !tier.mount.empty()) {
    tier.paths = {tier.mount};
  }
}

OntapRestConfig ReadRest(const Section& section, Source& source) {
  source.Remember(section);
  OntapRestConfig rest;
  ReadUnseen(section, "host", rest.host);
  section.ReadText("svm", "a storage VM's name", rest.svm);
  section.Read("verify_tls", rest.verify_tls);
  if (const auto file = section.Find("ca_file")) {
    rest.ca_file = source.ReadPath(*file, "the path of a file of PEM certificates");
  }
  ReadUnseen(section, "credentials_env", rest.credentials_env);
  if (!rest.credentials_env.empty()) {
    rest.credentials = source.environment().variable(rest.credentials_env);
  }
  return rest;
}

void ReadOntapKeys(const Section& section, Source& source, OntapConfig& ontap) {
  section.Read("protocol", kProtocols, ontap.protocol);
  section.Read("strict_protocol", ontap.strict_protocol);
  section.ReadText("qos_policy", "a QoS policy's name", ontap.qos_policy);
  section.Read("prefer_nearest_flexcache", ontap.prefer_nearest_flexcache);
  const std::optional<Value> rest = section.Find("rest");
  if (!rest) return;
  if (rest->node().kind != Node::Kind::kMap) {
    throw Problem(rest->place(), "rest must be a map of {}", Join(KeysOf(kRest)));
  }
  ontap.rest = ReadRest(section.Child("rest", kRest), source);
}

void ReadS3Keys(const Section& section, const Source& source, S3Config& s3) {
  ReadUnseen(section, "bucket", s3.bucket);
  section.ReadText("prefix", "text, such as prod/", s3.prefix);
  section.ReadText("region", "a region, such as us-east-1", s3.region);
  ReadUnseen(section, "endpoint_url", s3.endpoint_url);
  section.Read(kMultipartParallelism, s3.multipart_parallelism);
  section.Read("byte_range_reads", s3.byte_range_reads);
  // A template that left it blank would otherwise turn encryption off.
  if (const auto encryption = section.Find("server_side_encryption")) {
    s3.server_side_encryption = kEncryptions.at(encryption->Choice(kEncryptions));
  }
  section.ReadText("sse_kms_key_id", "a KMS key's id, ARN or alias", s3.sse_kms_key_id);
  const std::optional<Value> python = section.Find("python");
  s3.python = python ? source.ReadProgram(*python) : source.environment().defaults.python;
}

}  // namespace

std::filesystem::path ReadMount(const Section& section, const Source& source) {
  const std::optional<Value> mount = section.Find("mount");
  return mount ? source.ReadPath(*mount, "a mount point, such as /mnt/kvcache") : "";
}

void ReadSharedKeys(const Section& section, Source& source, TierConfig& tier) {
  if (tier.type == TierType::kS3) {
    ReadS3Keys(section, source, tier.s3);
    return;
  }
  ReadMountedKeys(section, source, tier);
  if (tier.type == TierType::kOntap) ReadOntapKeys(section, source, tier.ontap);
}

}  // namespace kvtier::config
