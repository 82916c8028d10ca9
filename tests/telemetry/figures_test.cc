#include <gtest/gtest.h>

#include "base/histogram.h"
#include "base/log.h"
#include "base/printable.h"
#include "telemetry/arithmetic.h"
#include "telemetry/history.h"
#include "telemetry/metrics.h"
#include "telemetry/stats_json.h"

namespace kvtier::telemetry {
namespace {

TEST(StatsJson, GoesThereAndBack) {
  Stats stats{.epoch = UINT64_MAX, .bypassed = true, .tiers = {{"s3", TierType::kS3}}};
  stats.tiers[0].read_latency.buckets.back() = 7;
  stats.cluster = {.node_id = "a\n", .served = 3};
  const Stats back = StatsFromJson(StatsToJson(stats));
  EXPECT_EQ(back.cluster.value_or(ClusterStats()).node_id, "a\\x0a");
  EXPECT_EQ(StatsToJson(back), StatsToJson(stats));
}

TEST(StatsJson, KeepsWhatItUnderstandsOfAnyText) {
  const Stats stats = StatsFromJson(
      R"({"hits": 5, "puts": -1, "role": 1, "new": {}, "cluster": 2, "tiers": [3, {"type": "tape"}],
          "get_latency": {"buckets": [1, "x"]}})");
  Stats expected{.hits = 5, .get_latency = {{1}}, .tiers = {{}, {}}};
  EXPECT_EQ(StatsToJson(stats), StatsToJson(expected));
  const std::string deep = R"({"tiers":)" + std::string(50000, '[') + std::string(50000, ']') + "}";
  EXPECT_EQ(StatsFromJson(deep).tiers.size(), 1);
  for (const char* text : {"", "[]", "{", "null", "\xff"}) EXPECT_EQ(StatsFromJson(text).hits, 0);
}

TEST(Printable, KeepsLettersAndEscapesTheRest) {
  EXPECT_EQ(Printable("gr\u00fcn \U0001F600\\"), "gr\u00fcn \U0001F600\\");
  EXPECT_EQ(Printable("\x7f\xc2\x9b\xc0\xaf\xed\xa0\x80\xe2\x82"),
            R"(\x7f\xc2\x9b\xc0\xaf\xed\xa0\x80\xe2\x82)");
}

TEST(Histogram, CountsATimeInTheFirstBucketWhoseBoundItDoesNotPass) {
  Histogram histogram;
  for (const uint64_t nanoseconds : {0UL, 4000UL, 4001UL, 8000UL, 1UL << 60})
    histogram.Record(nanoseconds);
  const Latency latency = histogram.Read();
  EXPECT_EQ(latency.buckets[0], 2);
  EXPECT_EQ(latency.buckets[1], 2);
  EXPECT_EQ(latency.buckets.back(), 1);
  EXPECT_DOUBLE_EQ(Quantile(latency, 0.6).value_or(0), 6e-6);
}

TEST(History, ForgetsAFaultAfterItsWindowAndStaysBounded) {
  History history;
  Stats stats{.epoch = 1, .tiers = {{.name = "disk", .used_bytes = 9}}};
  TimePoint now;
  const auto pass = [&](int seconds) {
    for (int i = 0; i < seconds; i += 10) {
      history.Add({{"", &stats}}, now += std::chrono::seconds(10));
      stats.uptime_seconds += 10;
      stats.lookup_keys += 10;
    }
  };
  pass(3600);
  stats.tiers[0].corrupt = 2;
  pass(240);
  EXPECT_EQ(history.Recent("", stats).tiers[0].corrupt, 2);
  pass(120);
  const Stats recent = history.Recent("", stats);
  EXPECT_EQ(recent.tiers[0].corrupt, 0);
  EXPECT_EQ(recent.tiers[0].used_bytes, 9);
  EXPECT_EQ(recent.lookup_keys, recent.uptime_seconds);
  for (const Json& chart : history.Charts(now)) EXPECT_LE(chart["points"].size(), 152);
}

TEST(History, DrawsNoSpikeWhenANodeArrivesOrRestarts) {
  History history;
  const Stats before{.epoch = 1, .lookup_keys = 1000};
  const Stats after{.epoch = 2, .lookup_keys = 5};
  const auto at = [](int seconds) { return TimePoint() + std::chrono::seconds(seconds); };
  history.Add({{"a", &before}}, at(0));
  history.Add({{"a", &after}, {"b", &before}}, at(2));
  EXPECT_EQ(history.Charts(at(2))[0]["points"][0]["lookup_keys"], 5);
}

TEST(History, RemembersForItsWindowThatANodeHasGone) {
  History history;
  const Stats stats;
  const TimePoint start;
  history.Add({{"a", &stats}, {"b", &stats}}, start);
  history.Add({}, start + std::chrono::seconds(2));
  history.Add({{"b", &stats}}, start + std::chrono::seconds(4));
  EXPECT_EQ(history.departed(), (std::map<std::string, TimePoint>{{"a", start}}));
  history.Add({{"b", &stats}}, start + History::kWindow);
  EXPECT_TRUE(history.departed().empty());
}

TEST(Log, AFloodOfOneErrorDoesNotHideAnotherThatIsPassedOnInTheSameWay) {
  const auto pass_on = [](const std::string& error) { Warn("{}", error); };
  const uint64_t before = DroppedLogLines();
  for (int i = 0; i < 15; ++i) pass_on(fmt::format("cannot write /drive/{}", i));
  pass_on("flush timed out with 5 bytes still waiting for the disk");
  EXPECT_EQ(DroppedLogLines() - before, 5);
}

TEST(Metrics, GivesEachTagALegalLabelOfItsOwn) {
  const NodeView node{.id = "n", .tags = {{"a-b", "1"}, {"a.b", "\"\xff"}}, .blocks = 3};
  const std::string text = FormatMetrics({.master = MasterView{.nodes = {node}}});
  EXPECT_NE(text.find(R"(kvtier_node_blocks{node="n",tag_a_b="1",tag_a_b_="\"\\xff"} 3)"),
            text.npos)
      << text;
}

}  // namespace
}  // namespace kvtier::telemetry
