#include "trace/input.h"

#include <archive.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"

namespace kvtier::trace {
namespace {

constexpr size_t kReadBytes = 256 * kKiB;

}  // namespace

void Input::Free::operator()(archive* source) const { archive_read_free(source); }

Result<Input> Input::Open(const std::string& path) {
  if (path.empty()) return Fail(ErrorCode::kInvalidArgument, "the trace's path is empty");
  Input input;
  input.name_ = path == "-" ? "standard input" : path;
  input.source_.reset(archive_read_new());
  archive* source = input.source_.get();
  // Not all of libarchive's filters, since some of the others start programs.
  archive_read_support_filter_gzip(source);
  archive_read_support_filter_xz(source);
  archive_read_support_filter_zstd(source);
  archive_read_support_filter_bzip2(source);
  archive_read_support_format_raw(source);
  archive_read_support_format_empty(source);
  if (archive_read_open_filename(source, path == "-" ? nullptr : path.c_str(), kReadBytes) < 0)
    return input.Failure();
  archive_entry* entry = nullptr;
  const int status = archive_read_next_header(source, &entry);
  if (status < 0) return input.Failure();
  input.ended_ = status == ARCHIVE_EOF;
  return input;
}

tl::unexpected<Error> Input::Failure() const {
  // A decoder reports -1, EILSEQ or EINVAL.
  const int error = archive_errno(source_.get());
  const char* text = archive_error_string(source_.get());
  const bool system = error > 0 && error != EILSEQ && error != EINVAL;
  return Fail(ErrorCode::kInvalidArgument, "cannot read {}: {}", name_,
              system ? ErrnoText(error)
                     : fmt::format("it is cut short or damaged ({})",
                                   text != nullptr ? text : "decompression failed"));
}

Result<std::string_view> Input::Peek(size_t size) {
  while (buffer_.size() - start_ < size && !ended_) {
    buffer_.erase(0, start_);
    start_ = 0;
    const size_t had = buffer_.size();
    buffer_.resize(had + kReadBytes);
    const la_ssize_t got = archive_read_data(source_.get(), &buffer_[had], kReadBytes);
    if (got < 0) return Failure();
    buffer_.resize(had + got);
    ended_ = got == 0;
  }
  return std::string_view(buffer_).substr(start_);
}

}  // namespace kvtier::trace
