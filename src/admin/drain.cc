// `kvtier drain`.

#include "admin/admin.h"
#include "admin/output.h"
#include "admin/owner_line.h"
#include "base/error.h"

namespace kvtier::admin {

Result<> Drain(const Options& options, const DrainOptions& drain) {
  using enum wire::Command::Verb;
  const Result<Config> config = LoadChosenConfig(options);
  KVTIER_TRY(config);
  const auto asked = AskOwner(*config, {.verb = drain.cancel ? kCancelDrain : kDrain,
                                        .budget_ns = drain.timeout_s * std::nano::den});
  KVTIER_TRY(asked);
  const std::optional<OwnerAnswer>& answer = *asked;
  if (!answer) return Fail(ErrorCode::kUnavailable, "no node runs with this config");
  if (answer->report.error) return tl::unexpected(*answer->report.error);
  if (drain.cancel) {
    options.json ? PrintJson({{"draining", false}}) : PrintLine("This node takes blocks again.");
    return {};
  }
  const auto [copied, elsewhere, left] = answer->report.drained;
  if (options.json) {
    PrintJson({{"copied", copied}, {"elsewhere", elsewhere}, {"left", left}});
  } else {
    PrintLine("{} blocks were copied to other nodes, and {} were there already.", copied,
              elsewhere);
  }
  if (left == 0) return {};
  return Fail(ErrorCode::kUnavailable,
              "{} blocks are only on this node: no other took them within --timeout", left);
}

}  // namespace kvtier::admin
