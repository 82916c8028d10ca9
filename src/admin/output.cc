#include "admin/output.h"

#include <unistd.h>

#include <algorithm>

namespace kvtier::admin {

void PrintJson(const Json& value) {
  fmt::print("{}\n", value.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

void PrintTable(Table table) {
  std::vector<size_t> widths;
  for (auto& row : table) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = Printable(row[i]);
      // One long value should not push all the others off the screen.
      if (row[i].size() <= 64) widths[i] = std::max(widths[i], row[i].size());
    }
  }
  for (const auto& row : table) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:{}}  ", row[i], widths[i]);
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

Progress::Progress(std::string_view title, uint64_t total_bytes)
    : title_(Printable(title)),
      total_bytes_(total_bytes),
      shown_(total_bytes > 0 && isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (shown_) (void)std::fputs("\r\x1b[K", stderr);
}

void Progress::Advance(uint64_t bytes) {
  constexpr size_t kWidth = 24;
  done_bytes_ = std::min(done_bytes_ + bytes, total_bytes_);
  if (!shown_ || Now() < next_) return;
  next_ = Now() + std::chrono::milliseconds(100);
  const double seconds = std::max(std::chrono::duration<double>(Now() - start_).count(), 1e-3);
  fmt::print(stderr, "\r{} [{:{}}] {:3}% of {}, {}/s\x1b[K", title_,
             std::string(done_bytes_ * kWidth / total_bytes_, '#'), kWidth,
             done_bytes_ * 100 / total_bytes_, BytesText(total_bytes_),
             BytesText(static_cast<uint64_t>(static_cast<double>(done_bytes_) / seconds)));
}

}  // namespace kvtier::admin
