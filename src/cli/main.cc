#include "cli/command.h"

int main(int argc, char** argv) { return kvtier::RunCommand({argv + 1, argv + argc}); }
