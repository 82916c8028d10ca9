#include "cluster/master/redis/redis_state.h"

#include <hiredis/hiredis.h>

#include <charconv>
#include <deque>

#include "base/error.h"
#include "base/filesystem.h"
#include "base/random.h"
#include "cluster/master/mix.h"
#include "cluster/master/packing.h"
#include "cluster/master/redis/redis_server.h"
#include "cluster/master/redis/scripts.h"

namespace kvtier::cluster {
namespace {

/// Redis does one thing at a time, so a large call takes turns with the others.
constexpr size_t kBlocksPerCommand = 1024;
constexpr size_t kHolderBytes = 7;

/// The items of a reply that is a list. One that is missing, or of another type, is empty or 0.
class Items {
 public:
  explicit Items(RedisServer::Reply reply) : reply_(std::move(reply)) {}

  [[nodiscard]] size_t size() const { return reply_->elements; }
  [[nodiscard]] std::string_view Text(size_t i) const {
    if (i >= size() || reply_->element[i]->type != REDIS_REPLY_STRING) return {};
    return {reply_->element[i]->str, reply_->element[i]->len};
  }
  template <typename T = uint64_t>
  [[nodiscard]] T Number(size_t i) const {
    if (i < size() && reply_->element[i]->type == REDIS_REPLY_INTEGER)
      return static_cast<T>(reply_->element[i]->integer);
    T number = 0;
    std::from_chars(Text(i).begin(), Text(i).end(), number);
    return number;
  }

 private:
  RedisServer::Reply reply_;
};

Result<Items> ItemsOf(Result<RedisServer::Reply> reply) {
  KVTIER_TRY(reply);
  return Items(*std::move(reply));
}

/// A command, and whatever text it had to make.
struct Words {
  Words& Add(std::string_view word) {
    command.push_back(word);
    return *this;
  }
  Words& Keep(std::string word) { return Add(kept.emplace_back(std::move(word))); }
  Words& Add(uint64_t number) { return Keep(std::to_string(number)); }

  RedisServer::Command command;
  std::deque<std::string> kept;
};

class RedisState final : public State {
 public:
  RedisState(const std::vector<RedisUrl>& urls, const RedisOptions& options)
      : prefix_(options.prefix + ":v1:") {
    for (const RedisUrl& url : urls) shards_.emplace_back(url, options.timeout);
    for (const char* name : {"meta", "rows", "revisions", "notes", "log", "blocks", "census"})
      keys_.push_back(prefix_ + name);
  }

  Result<std::vector<uint64_t>> Probe() override {
    const bool starting = !probed_.exchange(true);
    std::vector<uint64_t> epochs;
    std::optional<Error> failure;
    for (RedisServer& shard : shards_) {
      const std::string place = fmt::format("{} of {}", epochs.size() + 1, shards_.size());
      const Result<Items> items =
          ItemsOf(shard.Probe(Script("", lua::kProbe).Add(RandomId()).Add(place).command));
      if (!items && starting && items.error().code == ErrorCode::kConfig)
        return tl::unexpected(items.error());
      if (!items && epochs.empty()) failure = {ErrorCode::kUnavailable, items.error().message};
      epochs.push_back(items ? items->Number(0) : 0);
    }
    if (failure) return tl::unexpected(*failure);
    return epochs;
  }

  Result<Changes> Poll(Cursor since) override {
    const Result<Items> items = OnFirst(lua::kPoll, since.epoch, since.revision);
    KVTIER_TRY(items);
    Changes changes{.cursor = {items->Number(0), items->Number(1)},
                    .whole = items->Number(2) != 0,
                    .now_ms = items->Number(3),
                    .last_logged = items->Number(4)};
    for (size_t i = 5; i < items->size(); i += 3) {
      changes.rows.push_back(
          {std::string(items->Text(i)), std::string(items->Text(i + 1)), items->Number(i + 2)});
    }
    return changes;
  }

  Result<bool> Swap(uint64_t epoch, const Row& row, std::string_view note) override {
    return OnFirst(lua::kSwap, epoch, row.key, row.revision, row.value, note)
        .map([](const Items& items) { return items.Number(0) == 1; });
  }

  Result<std::map<std::string, std::string>> Notes() override {
    const Result<Items> items = ItemsOf(shards_.front().Run({"HGETALL", keys_[kNotes]}));
    KVTIER_TRY(items);
    std::map<std::string, std::string> notes;
    for (size_t i = 0; i < items->size(); i += 2) notes.emplace(items->Text(i), items->Text(i + 1));
    return notes;
  }

  bool Apply(Holder holder, std::span<const Holding> changes) override {
    const auto ask = [&](std::span<const uint32_t> batch) {
      std::string packed;
      for (const uint32_t i : batch)
        packed.append(PackedOne(changes[i].digest)).append(PackedOne(changes[i].tiers));
      Words words = Script(lua::kDirectoryPrelude, lua::kApply);
      words.Add(PackedOne(holder).substr(0, kHolderBytes)).Keep(std::move(packed));
      return words;
    };
    return Scatter(
        changes.size(), [&](size_t i) { return changes[i].digest; }, ask,
        [](std::span<const uint32_t>, Items) {});
  }

  Spots Find(std::span<const Digest> digests) override {
    std::vector<Items> replies;
    std::vector<std::string_view> found(digests.size());
    const auto ask = [&](std::span<const uint32_t> batch) {
      Words words{{"HMGET", keys_[kBlocks]}};
      for (const uint32_t i : batch) words.Add(PackedOne(digests[i]));
      return words;
    };
    const auto take = [&](std::span<const uint32_t> batch, Items items) {
      for (size_t i = 0; i < batch.size(); ++i) found[batch[i]] = items.Text(i);
      replies.push_back(std::move(items));
    };
    Scatter(digests.size(), [&](size_t i) { return digests[i]; }, ask, take);
    Spots spots;
    for (const std::string_view packed : found) {
      Unpack(packed, spots.all);
      spots.ends.push_back(spots.all.size());
    }
    return spots;
  }

  Census Count() override {
    Census census;
    for (RedisServer& shard : shards_) {
      const Result<Items> items = ItemsOf(shard.Run({"HGETALL", keys_[kCensus]}));
      for (size_t i = 0; items && i < items->size(); i += 2) {
        Holder holder = 0;
        items->Text(i).copy(reinterpret_cast<char*>(&holder), kHolderBytes);
        census[holder] += items->Number<int64_t>(i + 1);
      }
    }
    return census;
  }

  void Sweep(const Holders& dead, const std::stop_token& stop) override {
    std::string packed;
    for (const Holder holder : dead) packed.append(PackedOne(holder).substr(0, kHolderBytes));
    for (RedisServer& shard : shards_) {
      for (uint64_t cursor = 0; !stop.stop_requested();) {
        const Result<Items> items = ItemsOf(
            shard.Run(Script(lua::kDirectoryPrelude, lua::kSweep).Add(cursor).Add(packed).command));
        cursor = items ? items->Number(0) : 0;
        if (cursor == 0) break;
      }
    }
  }

  std::vector<uint64_t> Hits(std::span<const Digest> digests, bool add,
                             std::chrono::milliseconds ttl) override {
    std::vector<uint64_t> counts(digests.size());
    const auto ask = [&](std::span<const uint32_t> batch) {
      Words words;
      add ? words.Add("EVAL").Add(lua::kCountHits).Add(batch.size()) : words.Add("MGET");
      for (const uint32_t i : batch) words.Keep((prefix_ + "hits:").append(PackedOne(digests[i])));
      if (add) words.Add(static_cast<uint64_t>(ttl.count()));
      return words;
    };
    const auto take = [&](std::span<const uint32_t> batch, Items items) {
      for (size_t i = 0; i < batch.size(); ++i) counts[batch[i]] = items.Number(i);
    };
    Scatter(digests.size(), [&](size_t i) { return digests[i]; }, ask, take);
    return counts;
  }

  void SweepHits() override {}  // Redis expires them.

  Result<Appended> Append(std::string_view entry) override {
    return OnFirst(lua::kAppend, entry).map([](const Items& items) {
      return Appended{{items.Number(0), items.Number(1)}, items.Number(2)};
    });
  }

  Result<LogPage> ReadLog(LogPlace seen, uint64_t enough_bytes) override {
    const Result<Items> items = OnFirst(lua::kReadLog, seen.epoch, seen.number, enough_bytes);
    KVTIER_TRY(items);
    LogPage page{{items->Number(0), items->Number(1)}};
    for (size_t i = 2; i < items->size(); ++i) page.entries.emplace_back(items->Text(i));
    return page;
  }

  Result<> DropLog(LogPlace through) override {
    KVTIER_TRY(OnFirst(lua::kDropLog, through.epoch, through.number));
    return {};
  }

 private:
  /// Indices in `keys_`.
  static constexpr size_t kNotes = 3, kBlocks = 5, kCensus = 6;

  /// The text is sent each time. That costs microseconds, and needs no care for a server's cache.
  [[nodiscard]] Words Script(std::string_view prelude, std::string_view body) const {
    Words words{{"EVAL"}};
    words.Keep(std::string(prelude).append(body)).Add(keys_.size());
    for (const std::string& key : keys_) words.Add(key);
    return words;
  }

  template <typename... Arguments>
  Result<Items> OnFirst(std::string_view script, const Arguments&... arguments) {
    Words words = Script(lua::kPrelude, script);
    (words.Add(arguments), ...);
    return ItemsOf(shards_.front().Run(words.command));
  }

  /// Sends each shard `ask(batch)` for the indices of its blocks, in order, and gives the replies
  /// to `take(batch, items)`. False if a shard failed.
  template <typename DigestAt, typename Ask, typename Take>
  bool Scatter(size_t count, DigestAt digest_at, Ask ask, Take take) {
    std::vector<std::vector<uint32_t>> indices(shards_.size());
    for (uint32_t i = 0; i < count; ++i)
      indices[Scale(Mix(digest_at(i), 0), shards_.size())].push_back(i);
    struct Flight {
      size_t shard = 0;
      std::span<const uint32_t> batch;
      Result<RedisServer::Connection> sent;
    };
    bool complete = true;
    for (size_t start = 0;; start += kBlocksPerCommand) {
      std::vector<Flight> flights;
      for (size_t shard = 0; shard < shards_.size(); ++shard) {
        if (start >= indices[shard].size()) continue;
        const auto batch =
            std::span<const uint32_t>(indices[shard])
                .subspan(start, std::min(kBlocksPerCommand, indices[shard].size() - start));
        flights.push_back({shard, batch, shards_[shard].Send(ask(batch).command)});
      }
      if (flights.empty()) return complete;
      for (Flight& flight : flights) {
        Result<Items> items = ItemsOf(shards_[flight.shard].Receive(std::move(flight.sent)));
        complete = complete && items.has_value();
        if (items) take(flight.batch, *std::move(items));
      }
    }
  }

  const std::string prefix_;
  std::vector<std::string> keys_;
  std::deque<RedisServer> shards_;
  std::atomic<bool> probed_ = false;
};

}  // namespace

Result<std::unique_ptr<State>> OpenRedisState(const RedisOptions& options, bool trusted_fabric) {
  Result<std::string> password =
      options.password_file.empty() ? "" : ReadFile(options.password_file);
  if (!password) return Fail(ErrorCode::kConfig, "{}", password.error().message);
  if (password->starts_with("\xEF\xBB\xBF")) password->erase(0, 3);
  password->erase(password->find_last_not_of("\r\n") + 1);
  std::vector<RedisUrl> urls;
  for (const std::string& text : options.urls) {
    Result<RedisUrl> url = RedisUrl::Parse(text);
    KVTIER_TRY(url);
    if (!trusted_fabric && !IsLoopback(url->address.host)) {
      return Fail(
          ErrorCode::kConfig,
          "the link to Redis has no TLS, so a server beyond loopback needs --trusted-fabric");
    }
    if (url->password.empty()) url->password = *password;
    urls.push_back(*std::move(url));
  }
  return std::make_unique<RedisState>(urls, options);
}

}  // namespace kvtier::cluster
