#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "trace/score.h"
#include "trace/testbed.h"

namespace kvtier::trace {

/// Plays the engine's part. A recording shows what an engine did with the cache that it had, so
/// this stores again a block that the engine read and this cache lacks, and reads one that the
/// engine computed and this cache had offered.
class Player {
 public:
  Player(const Workload& workload, std::unique_ptr<Testbed> testbed)
      : workload_(workload), testbed_(std::move(testbed)), offered_(workload.sizes.size()) {}

  /// Returns how many of its blocks were found.
  size_t Play(const Step& step);
  /// Fails if a payload was wrong.
  Result<Score> Finish();

 private:
  size_t Request(const Step& step);
  void Get(const Step& step);
  void Put(const Step& step);
  void Note(const Step& step, size_t index, bool found);

  const Workload& workload_;
  const std::unique_ptr<Testbed> testbed_;
  std::vector<bool> offered_;
  Score score_;
  size_t found_ = 0;
};

struct Playback {
  bool payloads = false;
  double speed = 0;  ///< Times the trace's own; 0 is as fast as it goes.
  /// Asked often. Its error ends the run.
  std::function<Result<>()> check = [] { return Result<>(); };
};

/// `config` has only enabled tiers, which are this run's alone.
Result<Score> Play(const Workload& workload, const Config& config, const Playback& playback = {});

}  // namespace kvtier::trace
