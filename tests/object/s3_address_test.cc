#include <gtest/gtest.h>

#include "object/s3/address.h"

namespace kvtier::s3 {
namespace {

constexpr const char* kAws = "https://s3.eu-west-1.amazonaws.com";

std::string Url(const S3Config& config, const Profile& profile) {
  const auto url = BucketUrl(config, profile);
  return url ? *url : url.error().message;
}

TEST(S3Address, AwsHasTheBucketInTheHostUnlessItCannotBeALabel) {
  EXPECT_EQ(Url({.bucket = "kv"}, {.endpoint = kAws}), "https://kv.s3.eu-west-1.amazonaws.com");
  EXPECT_EQ(Url({.bucket = "kv"}, {.endpoint = "https://s3.cn-north-1.amazonaws.com.cn"}),
            "https://kv.s3.cn-north-1.amazonaws.com.cn");
  EXPECT_EQ(Url({.bucket = "k.v"}, {.endpoint = kAws}), "https://s3.eu-west-1.amazonaws.com/k.v");
  EXPECT_EQ(Url({.bucket = "K/?"}, {.endpoint = kAws}),
            "https://s3.eu-west-1.amazonaws.com/K%2F%3F");
}

TEST(S3Address, OtherEndpointsHaveItInThePathUnlessTheProfileSaysOtherwise) {
  const S3Config config{.bucket = "kv", .endpoint_url = "http://store.example:9000/"};
  EXPECT_EQ(Url(config, {.endpoint = kAws}), "http://store.example:9000/kv");
  EXPECT_EQ(Url({.bucket = "kv"}, {.endpoint = "https://s3.example"}), "https://s3.example/kv");
  EXPECT_EQ(Url(config, {.addressing_style = "virtual"}), "http://kv.store.example:9000");
  EXPECT_EQ(Url({.bucket = "kv"}, {.endpoint = kAws, .addressing_style = "path"}),
            "https://s3.eu-west-1.amazonaws.com/kv");
}

TEST(S3Address, BadEndpointsAreRefusedAndNotQuoted) {
  for (const char* endpoint : {"store.example", "ftp://store.example", "https://a:b@store.example"})
    EXPECT_EQ(Url({.bucket = "kv"}, {.endpoint = endpoint}),
              "the S3 endpoint must look like https://HOST[:PORT][/PATH]");
  EXPECT_FALSE(BucketUrl({.bucket = "kv"}, {.region = "a:b", .endpoint = kAws}));
}

}  // namespace
}  // namespace kvtier::s3
