#pragma once

#include "cli/bench/plan.h"
#include "cli/bench/report.h"

// The measurements. docs/bench.md says what each one sets up and times.

namespace kvtier::bench {

// transfer_cells.cc
Result<Row> MemoryPutFree(Rig& rig, const Cell& cell);
Result<Row> MemoryPutEvict(Rig& rig, const Cell& cell);
Result<Row> MemoryGet(Rig& rig, const Cell& cell);
Result<Row> DiskPutBuffered(Rig& rig, const Cell& cell);
Result<Row> DiskPutDirect(Rig& rig, const Cell& cell);
Result<Row> DiskGetCold(Rig& rig, const Cell& cell);
Result<Row> DiskGetCached(Rig& rig, const Cell& cell);
Result<Row> StackPut(Rig& rig, const Cell& cell);
Result<Row> StackGet(Rig& rig, const Cell& cell);

// index_cells.cc
Result<Row> Lookup(Rig& rig, const Cell& cell);
Result<Row> RestartWarm(Rig& rig, const Cell& cell);
Result<Row> RestartCold(Rig& rig, const Cell& cell);
Result<Row> MemoryFootprint(Rig& rig, const Cell& cell);
Result<Row> DiskFootprint(Rig& rig, const Cell& cell);

// sharing_cells.cc
Result<Row> AttachedPut(Rig& rig, const Cell& cell);
Result<Row> AttachedGet(Rig& rig, const Cell& cell);
Result<Row> ManyClients(Rig& rig, const Cell& cell);
Result<Row> BesideDiskReads(Rig& rig, const Cell& cell);
Result<Row> AttachedLookup(Rig& rig, const Cell& cell);
Result<Row> Takeover(Rig& rig, const Cell& cell);

}  // namespace kvtier::bench
