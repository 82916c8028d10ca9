#include "admin/admin.h"

#include <memory>

#include "cli/commands/commands.h"

namespace kvtier {
namespace {

/// Adds a subcommand with the options that all of these have.
CLI::App& AddAdminCommand(CLI::App& parent, const char* name, const char* help,
                          std::function<Result<>(const admin::Options&)> action) {
  CLI::App& app = *parent.add_subcommand(name, help);
  const auto options = std::make_shared<admin::Options>();
  AddConfigFile(app, options->config_file);
  app.add_flag("--json", options->json, "Print JSON");
  Perform(app, [options, action = std::move(action)] {
    Result<> done = action(*options);
    (void)std::fflush(stdout);
    return done;
  });
  return app;
}

void AddStatus(CLI::App& parent) {
  const auto watch = std::make_shared<bool>();
  AddAdminCommand(parent, "status", "Say whether this host's cache helps, and what is wrong.",
                  [watch](const auto& options) { return admin::ShowStatus(options, *watch); })
      .add_flag("--watch", *watch, "Print it again every second");
}

void AddFsck(CLI::App& parent) {
  const auto fsck = std::make_shared<admin::FsckOptions>();
  CLI::App& app =
      AddAdminCommand(parent, "fsck", "Verify every block on the drives of a stopped store.",
                      [fsck](const auto& options) { return admin::Fsck(options, *fsck); });
  app.add_flag("--repair", fsck->repair, "Drop the damaged blocks");
  CLI::Option* rebuild = app.add_flag("--rebuild", fsck->rebuild,
                                      "Repair, and scan for blocks that the manifests lack");
  app.add_flag("--trust-tenants", fsck->trust_tenants,
               "Rebuild even though other users have stored blocks")
      ->needs(rebuild);
  app.add_flag("--shared", fsck->shared, "Also fetch every object of the shared tiers");
}

void AddFormat(CLI::App& parent) {
  const auto format = std::make_shared<admin::FormatOptions>();
  CLI::App& app =
      AddAdminCommand(parent, "format", "Give whole drives to kvtier, with no filesystem.",
                      [format](const auto& options) { return admin::Format(options, *format); });
  app.add_option("device", format->devices, "Block devices, or NVMe character devices")
      ->type_name("PATH");
  app.add_option("--tier", format->tier, "Instead, the drives of this tier of the config")
      ->type_name("NAME");
  app.add_flag("--force", format->force,
               "Also overwrite kvtier's blocks, and data of no known kind");
}

void AddNamespaces(CLI::App& parent) {
  const auto chosen = std::make_shared<std::vector<std::string>>();
  AddAdminCommand(parent, "namespaces", "List the namespaces, with their blocks and hits.",
                  [chosen](const auto& options) { return admin::ShowNamespaces(options, *chosen); })
      .add_option("namespace", *chosen, "One to show in full, or two to compare")
      ->expected(1, 2)
      ->type_name("ID|NAME");
}

void AddClear(CLI::App& parent) {
  const auto choice = std::make_shared<admin::ClearChoice>();
  CLI::App& app =
      AddAdminCommand(parent, "clear", "Delete the blocks of a namespace, of a tenant, or all.",
                      [choice](const auto& options) { return admin::Clear(options, *choice); });
  const auto add = [&](const char* name, std::optional<std::string>& value, const char* help) {
    app.add_option_function<std::string>(
        name, [&value](const std::string& text) { value = text; }, help);
  };
  add("--namespace", choice->name, "The namespace with this name");
  add("--id", choice->id, "The one with this id in `kvtier namespaces`");
  add("--tenant", choice->tenant, "All of this tenant's or, with --namespace, that one of them");
  app.add_flag("--all", choice->all, "Every namespace of every tenant");
}

void AddDrain(CLI::App& parent) {
  const auto drain = std::make_shared<admin::DrainOptions>();
  CLI::App& app = AddAdminCommand(
      parent, "drain", "Copy what only this node has to the others, before it is stopped.",
      [drain](const auto& options) { return admin::Drain(options, *drain); });
  AddNumber(app, "--timeout", drain->timeout_s, Between(1, 86400),
            "Seconds that it may take [600]");
  app.add_flag("--cancel", drain->cancel, "Take other nodes' blocks again");
}

void AddSwitches(CLI::App& parent) {
  CLI::App& tier =
      *parent.add_subcommand("tier", "Take a tier of a running store out of use, or put it back.");
  CLI::App& bypass = *parent.add_subcommand(
      "bypass", "Make a running store miss every read and reject every put.");
  for (const bool on : {true, false}) {
    const auto name = std::make_shared<std::string>();
    AddAdminCommand(
        *tier.require_subcommand(1), on ? "enable" : "disable",
        on ? "Put it back, with its blocks." : "It then serves and takes nothing.",
        [name, on](const auto& options) { return admin::SwitchTier(options, *name, on); })
        .add_option("name", *name, "The tier's name")
        ->required();
    AddAdminCommand(*bypass.require_subcommand(1), on ? "on" : "off",
                    on ? "Stop caching." : "Cache again.",
                    [on](const auto& options) { return admin::SwitchBypass(options, on); });
  }
}

}  // namespace

void AddAdminCommands(CLI::App& parent) {
  AddStatus(parent);
  AddAdminCommand(parent, "doctor", "Probe all that a config asks for, and say what to mend.",
                  admin::Doctor);
  AddAdminCommand(parent, "config", "Show the effective settings, and where each came from.",
                  admin::ShowConfig);
  AddNamespaces(parent);
  AddClear(parent);
  AddDrain(parent);
  AddSwitches(parent);
  AddFsck(parent);
  AddFormat(parent);
}

}  // namespace kvtier
