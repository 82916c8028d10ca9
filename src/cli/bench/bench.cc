#include "cli/bench/bench.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "cli/bench/json.h"
#include "cli/bench/report.h"
#include "cli/bench/rig.h"

namespace kvtier::bench {
namespace {

/// One line on stderr, if that is a terminal. Destruction erases it.
class ProgressBar {
 public:
  explicit ProgressBar(size_t steps) : steps_(steps) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { Draw(""); }

  void Show(size_t done, std::string_view doing) const {
    constexpr size_t kWidth = 24;
    const std::string bar(done * kWidth / steps_, '#');
    Draw(fmt::format("[{:.<{}}] {}/{} {}", bar, kWidth, done, steps_, doing));
  }

 private:
  void Draw(const std::string& line) const {
    if (visible_) std::fputs(("\r\033[K" + line).c_str(), stderr);
  }

  const size_t steps_;
  const bool visible_ = isatty(STDERR_FILENO) != 0;
};

Result<> MeasureCells(const Plan& plan, Driver& driver, std::vector<Row>& rows) {
  const ProgressBar progress(plan.cells.size());
  progress.Show(0, "making payloads");
  Result<TempFolders> folders = TempFolders::Make(plan.paths, "kvtier-bench");
  KVTIER_TRY(folders);
  // The spare pages are for --misalign, and for rounding up each drive's ceiling file.
  Result<CallerMemory> memory =
      MakeCallerMemory(plan.working_set_bytes, (plan.paths.size() + 1) * kPageBytes, /*seed=*/0);
  KVTIER_TRY(memory);
  Rig rig(plan, driver, std::move(*memory), std::move(*folders));

  for (const Cell& cell : plan.cells) {
    progress.Show(rows.size(), cell.Title());
    if (!cell.kind->is_transfer()) rig.DropCeilingsAndPeer();  // The transfers come first.
    Result<Row> row = cell.kind->measure(rig, cell);
    if (!row) return Fail(row.error().code, "{}: {}", cell.Title(), row.error().message);
    rows.push_back(std::move(*row));
  }
  return {};
}

}  // namespace

Result<> RunBench(const Plan& plan, Driver& driver) {
  std::vector<Row> rows;
  Result<> result = MeasureCells(plan, driver, rows);
  if (rows.empty() || (plan.options.json && !result)) return result;

  std::ranges::stable_sort(rows, {}, [](const Row& row) { return row.cell.kind; });
  const std::string report = plan.options.json ? FormatJson(plan, rows) : FormatTable(plan, rows);
  if (std::fputs(report.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    return FailErrno("write", "the report");
  }
  return result;
}

}  // namespace kvtier::bench
