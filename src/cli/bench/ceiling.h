#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kvtier/status.h"

namespace kvtier::bench {

/// Moves a working set once, and returns the bytes it moved a second.
using RateFn = std::function<Result<double>()>;

/// One way to move bytes with no store in between.
struct Probe {
  std::string name;
  RateFn run;
};

/// A named figure.
struct Figure {
  std::string name;
  double value = 0;
};

/// The fastest of several probes.
struct Ceiling {
  Probe best;
  std::vector<Figure> sweep;  ///< Every probe's GB/s, fastest first.
};

Result<Ceiling> Sweep(const std::vector<Probe>& probes);

}  // namespace kvtier::bench
