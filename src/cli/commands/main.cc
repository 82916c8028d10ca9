#include "cli/command.h"
#include "cli/commands/commands.h"

int main(int argc, char** argv) {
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
