// Power loss after every write of a short workload.

#include <mutex>
#include <random>
#include <set>

#include "base/filesystem.h"
#include "support/rig.h"

namespace kvtier::crash_test {
namespace {

constexpr size_t kBlock = 9000;
constexpr size_t kSectorBytes = 512;

/// What the store has promised.
struct Promises {
  std::set<std::string> kept;
  std::set<std::string> gone;
};

struct Image {
  std::map<std::string, std::string> files;
  Promises promises;
};

/// The parameter is whether there is a memory tier in front.
class Crash : public Rig, public testing::WithParamInterface<bool> {
 protected:
  Crash() {
    FaultsOf().transfer = [this](const IoRequest& request, Device& real) {
      const int64_t moved = real.Transfer(request);
      if (request.kind == IoKind::kWrite) Photograph();
      return moved;
    };
    FaultsOf().synced = [this] {
      Photograph();
      const std::scoped_lock lock(mutex_);
      synced_ = Contents("blocks");
    };
    config_.tiers = {Disk(40 * kBlock)};
    if (GetParam()) config_.tiers.insert(config_.tiers.begin(), MemoryTier(kMiB));
  }
  void TearDown() override { session_ = nullptr; }

  /// The workload stays within the start of the data file.
  std::string Contents(std::string_view name) {
    return ReadFile(FileOf(name)).value_or("").substr(0, kMiB);
  }

  /// Keeps the files as a power cut might leave them: any sector not yet synced may be old, and the
  /// manifest may be back at its last sync.
  void Photograph() {
    const std::scoped_lock lock(mutex_);
    Image& image = images_.emplace_back(Image{.promises = promises_});
    for (const char* name : {"generations", "generations.copy", "manifest.sqlite3", "blocks"}) {
      image.files[name] = Contents(name);
    }
    image.files["manifest.sqlite3-wal"] =
        random_() % 2 == 0 ? synced_log_ : Contents("manifest.sqlite3-wal");
    std::string& blocks = image.files["blocks"];
    synced_.resize(blocks.size());
    const unsigned lost_in_64 = std::array{0, 1, 64}[random_() % 3];
    for (size_t at = 0; at < blocks.size(); at += kSectorBytes) {
      if (random_() % 64 < lost_in_64) blocks.replace(at, kSectorBytes, synced_, at, kSectorBytes);
    }
  }

  /// Records that a call which syncs has returned.
  void Promise(const Names& kept, const Names& gone) {
    {
      const std::scoped_lock lock(mutex_);
      promises_.kept.insert(kept.begin(), kept.end());
      promises_.gone.insert(gone.begin(), gone.end());
      synced_log_ = Contents("manifest.sqlite3-wal");
    }
    Photograph();
  }

  /// Records that these may go from now on.
  void Doom(const Names& keys) {
    const std::scoped_lock lock(mutex_);
    for (const std::string& key : keys) promises_.kept.erase(key);
  }

  void PutAndFlush(const Names& keys) {
    for (size_t i = 0; i < keys.size(); i += 2) {
      ASSERT_THAT(Put({keys[i], keys[i + 1]}, kBlock), AllAre(Status::kOk));
    }
    ASSERT_TRUE(session_->Flush());
    Promise(keys, {});
  }

  void RunWorkload() {
    Open();
    PutAndFlush(Chain("a", 20));
    PutAndFlush(Chain("b", 20));
    Doom({"b3", "b4"});
    ASSERT_THAT(Remove({"b3", "b4"}), AllAre(Status::kOk));
    Promise({}, {"b3", "b4"});
    Doom(Chain("a", 12));
    Doom({"b5"});  // An orphan goes first.
    PutAndFlush(Chain("c", 14));
    Remove({"a0"});
    Promise({}, {"a0"});
    const Names all = Everything();
    Doom(all);
    ASSERT_TRUE(Clear());
    Promise({}, all);
    PutAndFlush(Chain("d", 6));
    session_ = nullptr;
  }

  static Names Everything() {
    Names all;
    for (const char* prefix : {"a", "b", "c"}) {
      std::ranges::copy(Chain(prefix, 20), std::back_inserter(all));
    }
    return all;
  }

  std::mutex mutex_;
  std::mt19937 random_{1};
  Promises promises_;
  std::string synced_;
  std::string synced_log_;
  std::vector<Image> images_;
};

INSTANTIATE_TEST_SUITE_P(, Crash, testing::Bool());

TEST_P(Crash, KeepsWhatWasFlushedAndRevivesNothingRemoved) {
  RunWorkload();
  ASSERT_GT(images_.size(), 15);
  config_.tiers = {DiskTier({Drive(1)}, 40 * kBlock)};
  for (const Image& image : images_) {
    SCOPED_TRACE(&image - images_.data());
    session_ = nullptr;
    remove_all(Drive(1));
    create_directories(FileOf("", 1));
    for (const auto& [name, contents] : image.files) WriteAll(FileOf(name, 1), contents);
    Open();
    Get(Everything(), kBlock);
    for (const std::string& key : image.promises.kept) ASSERT_EQ(Hits({key}, kBlock), 1) << key;
    for (const std::string& key : image.promises.gone) ASSERT_EQ(Present({key}), 0) << key;
    ASSERT_THAT(Put(Chain("after", 40), kBlock), AllAre(Status::kOk));
    ASSERT_EQ(Hits(Chain("after", 40), kBlock), 40);
  }
}

}  // namespace
}  // namespace kvtier::crash_test
