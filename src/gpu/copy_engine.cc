#include "gpu/copy_engine.h"

#include <map>

#include "base/error.h"
#include "base/fork.h"
#include "base/log.h"
#include "gpu/copy_lane.h"
#include "gpu/crc_tables.h"

namespace kvtier {
namespace {

/// One lane fills the bus. More only keep short calls from queueing behind long ones.
constexpr size_t kMaxLanes = 4;

struct Engines {
  std::mutex mutex;
  std::map<int, CopyEngine> by_ordinal;
};

}  // namespace

Result<CopyEngine*> CopyEngine::Of(int ordinal) {
  auto& engines = PerProcess<Engines>();
  const std::scoped_lock lock(engines.mutex);
  auto found = engines.by_ordinal.find(ordinal);
  if (found == engines.by_ordinal.end()) {
    const auto count = driver::Start();
    KVTIER_TRY(count);
    if (ordinal < 0 || ordinal >= *count) {
      return Fail(ErrorCode::kConfig, "there is no GPU {}; this process sees {}, numbered from 0",
                  ordinal, *count);
    }
    const auto context = driver::OpenContext(ordinal);
    KVTIER_TRY(context);
    found = engines.by_ordinal.try_emplace(ordinal, *context).first;
  }
  CopyEngine& engine = found->second;
  if (!engine.tables_) KVTIER_TRY(engine.Prepare());
  return &engine;
}

CopyEngine::CopyEngine(driver::Context context)
    : context_(context), gpu_{{{0, UINT64_MAX, this}}}, lanes_to_make_(kMaxLanes - 1) {
  idle_lanes_.reserve(kMaxLanes);
}

CopyEngine::~CopyEngine() = default;

Result<> CopyEngine::Prepare() {
  const driver::Scope scope(context_);
  if (kernel_ == nullptr) {
    const auto kernel = driver::LoadKernel();
    KVTIER_TRY(kernel);
    kernel_ = *kernel;
  }
  auto tables = driver::AllocateOnGpu(context_, sizeof(kernel::Tables));
  KVTIER_TRY(tables);
  auto lane = CopyLane::Make(*this);
  KVTIER_TRY(lane);
  KVTIER_TRY(driver::Copy(driver::AddressOf(tables->get()), driver::AddressOf(&CrcTables()),
                          sizeof(kernel::Tables), (*lane)->first_stream()));
  KVTIER_TRY(driver::Synchronize((*lane)->first_stream()));
  StartPinning(*this);
  idle_lanes_.push_back(std::move(*lane));
  tables_ = std::move(*tables);
  return {};
}

std::unique_ptr<CopyLane, CopyEngine::ReturnLane> CopyEngine::TakeLane() {
  std::unique_lock lock(mutex_);
  if (idle_lanes_.empty() && lanes_to_make_ > 0) {
    --lanes_to_make_;
    lock.unlock();
    auto made = CopyLane::Make(*this);
    if (made) return {made->release(), {this}};
    Warn("{}; fewer copies will run at once", made.error().message);
    lock.lock();
  }
  returned_.wait(lock, [&] { return !idle_lanes_.empty(); });
  CopyLane* lane = idle_lanes_.back().release();
  idle_lanes_.pop_back();
  return {lane, {this}};
}

void CopyEngine::ReturnLane::operator()(CopyLane* lane) const {
  lane->Cancel();
  const std::scoped_lock lock(engine->mutex_);
  engine->idle_lanes_.emplace_back(lane);
  engine->returned_.notify_one();
}

Result<> CopyEngine::Launch(const kernel::Segment* segments, uint64_t* terms, uint32_t count,
                            uint32_t blocks, void* stream) const {
  const auto* tables = static_cast<const kernel::Tables*>(tables_.get());
  return driver::Launch(kernel_, blocks, {tables, segments, terms, count}, stream);
}

}  // namespace kvtier
