#include <algorithm>

#include "base/error.h"
#include "cli/bench/cells.h"
#include "cli/bench/native_driver.h"
#include "cli/bench/race.h"
#include "cli/bench/redis_peer.h"
#include "cli/bench/timing.h"

namespace kvtier::bench {
namespace {

constexpr uint64_t kManyClients = 8;
constexpr uint64_t kFewClients = 2;
/// Passes in a round, so that it lasts many of the scheduler's turns.
constexpr uint32_t kRepeats = 8;

Rivals OneRival(const std::string& name, RateFn run) {
  return {{{name, std::move(run)}, {{name}}}};
}

RateFn RateOf(const Shape& shape, RoundFn round) {
  return [shape, round = std::move(round)] {
    return round().map(
        [&](const Sample& sample) { return static_cast<double>(shape.bytes()) / sample.seconds; });
  };
}

/// Fills a store for `op`, and returns one round of it.
Result<RoundFn> Prepare(Subject& subject, Op op) {
  if (op == Op::kPut) {
    return subject.FillUntilEvicting().map([&](uint64_t filled) -> RoundFn {
      return
          [&subject, generation = filled]() mutable { return subject.Run(Op::kPut, ++generation); };
    });
  }
  KVTIER_TRY(subject.Run(Op::kPut));
  KVTIER_TRY(
      subject.Run(Op::kGet));  // Maps the pool, and leaves a stack's memory with the last blocks.
  return [&subject] { return subject.Run(Op::kGet); };
}

Result<Row> RaceEmbedded(Rig& rig, const Cell& cell, Op op) {
  // Without the page cache, every get of a disk tier is from the drive.
  const std::optional<bool> page_cache = op == Op::kGet ? std::optional(false) : std::nullopt;
  const std::unique_ptr<Driver> other = rig.driver().Another();
  const auto attached = Subject::Open(rig, cell, {.page_cache = page_cache, .attached = true});
  KVTIER_TRY(attached);
  const auto embedded = Subject::Open(rig, cell, {.page_cache = page_cache, .driver = other.get()});
  KVTIER_TRY(embedded);
  const Result<RoundFn> ours = Prepare(**attached, op);
  KVTIER_TRY(ours);
  const Result<RoundFn> theirs = Prepare(**embedded, op);
  KVTIER_TRY(theirs);
  Rivals rivals = OneRival("embedded", RateOf(cell.shape, *theirs));

  Result<std::unique_ptr<RedisPeer>> redis;
  if (rig.plan().options.redis && !cell.kind->has_disk()) {
    redis = RedisPeer::Make((*attached)->folder(), rig.memory(), cell.shape);
    KVTIER_TRY(redis);
    KVTIER_TRY((*redis)->Fastest(op).map([&](RateFn&& run) { rivals.peer = std::move(run); }));
  }
  Result<Row> row = Race(cell, **attached, rivals, *ours);
  if (row && op == Op::kPut) KVTIER_TRY((*attached)->GetLatest());
  return row;
}

/// A process that attaches, puts blocks of its own, and gets them as often as it is told to.
class Client {
 public:
  static Result<Client> Start(const Config& config, Shape shape, uint64_t generation) {
    shape.batch = std::min(shape.batch, shape.blocks);
    shape.threads = 1;
    auto child = Child::Start(
        [&](const Stream& parent) { return Serve(parent, config, shape, generation); });
    KVTIER_TRY(child);
    KVTIER_TRY((*child)->stream().Hear());
    return Client(*std::move(child));
  }

  /// Runs `meanwhile` between the start of all the clients' gets and the wait for their end, and
  /// returns the seconds that this took. Poisoning and verifying fall outside that time.
  static Result<double> Get(std::span<const Client> clients, uint32_t repeats,
                            const std::function<Result<>()>& meanwhile = {}) {
    const auto step = [&](char word, const std::function<Result<>()>& between) -> Result<> {
      for (const Client& client : clients) KVTIER_TRY(client.child_->stream().Tell(word));
      if (between) KVTIER_TRY(between());
      for (const Client& client : clients) KVTIER_TRY(client.child_->stream().Hear());
      return {};
    };
    KVTIER_TRY(step(static_cast<char>(repeats), {}));
    const auto start = Clock::now();
    KVTIER_TRY(step(0, meanwhile));
    const double seconds = SecondsSince(start);
    KVTIER_TRY(step(0, {}));
    return seconds;
  }

 private:
  explicit Client(std::unique_ptr<Child> child) : child_(std::move(child)) {}

  static Result<> Serve(const Stream& parent, const Config& config, const Shape& shape,
                        uint64_t generation) {
    const Result<CallerMemory> memory = MakeCallerMemory(shape.bytes(), kPageBytes, 2 * generation);
    KVTIER_TRY(memory);
    const std::unique_ptr<Driver> driver = MakeNativeDriver();
    KVTIER_TRY(driver->Open(config));
    const Workload workload(*memory, shape, generation);
    KVTIER_TRY(Pass(*driver, workload, Op::kPut).Run());
    Pass gets(*driver, workload, Op::kGet);
    KVTIER_TRY(gets.Run());
    const auto in_step = [&] { return parent.Tell().and_then([&] { return parent.Hear(); }); };
    for (Result<char> repeats = in_step(); repeats; repeats = in_step()) {
      KVTIER_TRY(gets.Run(*repeats, [&] { return in_step().map([](char) {}); }));
    }
    return {};
  }

  std::unique_ptr<Child> child_;
};

/// The cell's shape with a share of its blocks, but at least one.
Shape PartOf(Shape shape, uint64_t parts) {
  shape.blocks = std::max<uint64_t>(shape.blocks / parts, 1);
  shape.batch = std::min(shape.batch, shape.blocks);
  shape.threads = 1;
  return shape;
}

}  // namespace

Result<Row> AttachedPut(Rig& rig, const Cell& cell) { return RaceEmbedded(rig, cell, Op::kPut); }

Result<Row> AttachedGet(Rig& rig, const Cell& cell) { return RaceEmbedded(rig, cell, Op::kGet); }

Result<Row> ManyClients(Rig& rig, const Cell& cell) {
  const Shape each = PartOf(cell.shape, kManyClients);
  Cell whole = cell;
  whole.shape.blocks = each.blocks * kManyClients;
  const auto subject = Subject::Open(rig, whole, {.attached = true});
  KVTIER_TRY(subject);
  std::vector<Client> clients;
  while (clients.size() < kManyClients) {
    auto client = Client::Start((*subject)->config(), each, clients.size());
    KVTIER_TRY(client);
    clients.push_back(*std::move(client));
  }
  // Few or many, the clients move the same bytes in all.
  const auto round = [&](uint64_t count) -> RoundFn {
    return [&clients, count] {
      return Client::Get(std::span(clients).first(count), kRepeats * kManyClients / count)
          .map([](double seconds) { return Sample{seconds / kRepeats}; });
    };
  };
  return Race(whole, **subject, OneRival("2 clients", RateOf(whole.shape, round(kFewClients))),
              round(kManyClients));
}

Result<Row> BesideDiskReads(Rig& rig, const Cell& cell) {
  Cell hot = cell;
  hot.shape = PartOf(cell.shape, 8 * kStackShare);
  Cell whole = cell;
  whole.shape.blocks += hot.shape.blocks;
  const auto subject = Subject::Open(rig, whole, {.attached = true});
  KVTIER_TRY(subject);
  const auto reader = Client::Start((*subject)->config(), cell.shape, /*generation=*/1);
  KVTIER_TRY(reader);
  const Workload workload(rig.memory(), hot.shape, /*generation=*/0);
  KVTIER_TRY(Pass(rig.driver(), workload, Op::kPut).Run());
  Pass gets(rig.driver(), workload, Op::kGet);

  std::vector<double> alone_us;
  std::vector<double> disk_call_us;
  const auto hits = [&](std::vector<double>& call_seconds) -> Result<double> {
    KVTIER_TRY(gets.Run());  // Brings them back into memory.
    return gets.Run(kRepeats).map([&](const Sample& sample) {
      call_seconds = sample.call_seconds;
      return sample.seconds / kRepeats;
    });
  };
  const RoundFn alone = [&]() -> Result<Sample> {
    Sample sample;
    const Result<double> seconds = hits(sample.call_seconds);
    for (const double call : sample.call_seconds) alone_us.push_back(call * 1e6);
    return seconds.map([](double taken) { return Sample{taken}; });
  };
  const RoundFn beside = [&]() -> Result<Sample> {
    Sample sample;
    const Result<double> disk_seconds = Client::Get({&*reader, 1}, 1, [&] {
      return hits(sample.call_seconds).map([&](double seconds) { sample.seconds = seconds; });
    });
    KVTIER_TRY(disk_seconds);
    disk_call_us.push_back(1e6 * *disk_seconds /
                           static_cast<double>(DivideUp(cell.shape.blocks, cell.shape.batch)));
    return sample;
  };
  Result<Row> row = Race(hot, **subject, OneRival("alone", RateOf(hot.shape, alone)), beside);
  if (row)
    row->notes = {{"alone_p50_us", Median(alone_us)}, {"disk_call_us", Median(disk_call_us)}};
  return row;
}

Result<Row> AttachedLookup(Rig& rig, const Cell& cell) {
  const auto echo = Child::Start([](const Stream& parent) {
    while (parent.Hear() && parent.Tell()) {
    }
    return Result<>();
  });
  KVTIER_TRY(echo);
  const auto subject = Subject::OpenFilled(rig, cell, {.attached = true});
  KVTIER_TRY(subject);
  const Workload workload(rig.memory(), cell.shape, /*generation=*/0);
  Pass lookups(rig.driver(), workload, Op::kLookup);

  Row row{.cell = cell, .unit = "us/call", .ceiling_sweep = {{"a bare round trip"}}};
  for (uint32_t round = 0; round < cell.rounds; ++round) {
    const Result<Sample> sample = lookups.Run();
    KVTIER_TRY(sample);
    row.AddCalls(sample->call_seconds);
    row.rounds.push_back(1e6 * Median(sample->call_seconds));
    std::vector<double> trips(sample->call_seconds.size());
    for (double& seconds : trips) {
      const auto start = Clock::now();
      KVTIER_TRY((*echo)->stream().Tell());
      KVTIER_TRY((*echo)->stream().Hear());
      seconds = SecondsSince(start);
    }
    row.ceiling_rounds.push_back(1e6 * Median(trips));
  }
  return row;
}

Result<Row> Takeover(Rig& rig, const Cell& cell) {
  const auto opened = Subject::OpenFilled(rig, cell, {.attached = true});
  KVTIER_TRY(opened);
  Subject& subject = **opened;
  const Workload workload(rig.memory(), cell.shape, /*generation=*/0);
  Pass lookups(rig.driver(), workload, Op::kLookup);

  Row row{.cell = cell, .unit = "ms"};
  for (uint32_t round = 0; round < cell.rounds; ++round) {
    KVTIER_TRY(subject.Restart(/*cold=*/false));
    const auto start = Clock::now();
    subject.KillOwner();
    KVTIER_TRY(lookups.RunUntilOk(RecoveryTimeout(cell.shape)));
    row.rounds.push_back(1e3 * SecondsSince(start));
  }
  KVTIER_TRY(subject.Run(Op::kGet));
  return row;
}

}  // namespace kvtier::bench
