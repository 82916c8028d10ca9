#include "base/error.h"
#include "cli/commands/commands.h"
#include "host/client/link.h"
#include "host/election.h"

namespace kvtier {
namespace {

struct DrainOptions {
  std::string config_file;
  uint64_t timeout_s = 600;
  bool cancel = false;
};

Result<> Drain(const DrainOptions& options) {
  const Result<Config> config =
      options.config_file.empty() ? LoadConfig() : LoadConfig(options.config_file);
  KVTIER_TRY(config);
  const Deadline deadline = Now() + std::chrono::seconds(options.timeout_s);
  Result<std::shared_ptr<Link>> link =
      Fail(ErrorCode::kUnavailable, "this config's pool is private");
  for (const std::filesystem::path& place : MeetingPlaces(*config)) {
    if (!link) link = Link::Open(place, {}, *config, deadline);
  }
  KVTIER_TRY(link);
  wire::Drained drained;
  // The owner's peers flush after the copying has ended.
  if (!Call(**link, deadline + Seconds(config->timeouts.flush_s))
           .Ask(wire::Drain{options.cancel, wire::BudgetFor(deadline)}, drained))
    return Fail(ErrorCode::kUnavailable, "the node stopped answering");
  if (drained.error) return tl::unexpected(*drained.error);
  if (options.cancel) return {};
  const auto& [copied, elsewhere, left] = drained.report;
  fmt::print("{} blocks were copied to other nodes, and {} were there already\n", copied,
             elsewhere);
  if (left == 0) return {};
  return Fail(ErrorCode::kUnavailable,
              "{} blocks are only on this node: no other took them within --timeout", left);
}

}  // namespace

void AddDrain(CLI::App& parent) {
  CLI::App& app = *parent.add_subcommand(
      "drain", "Copy what only this node has to the others, before it is stopped.");
  const auto options = std::make_shared<DrainOptions>();
  AddConfigFile(app, options->config_file);
  AddNumber(app, "--timeout", options->timeout_s, Between(1, 86400),
            "Seconds that it may take [600]");
  app.add_flag("--cancel", options->cancel, "Take other nodes' blocks again");
  Perform(app, [options] { return Drain(*options); });
}

}  // namespace kvtier
