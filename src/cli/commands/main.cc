#include "cli/command.h"
#include "cli/commands/commands.h"
#include "cli/commands/spdk_module.h"

int main(int argc, char** argv) {
  kvtier::FindSpdkWith(kvtier::LoadSpdkModule);
  return kvtier::RunCommand({argv + 1, argv + argc}, nullptr, [](CLI::App& app) {
    kvtier::AddServe(app);

    kvtier::AddMaster(app);
    kvtier::AddNodes(app);

    kvtier::AddEngineConfig(app);
    kvtier::AddReplay(app);
    kvtier::AddPlan(app);

    kvtier::AddAdminCommands(app);
  });
}
