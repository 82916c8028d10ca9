#include "support/rig.h"

#include <algorithm>
#include <fstream>
#include <thread>

#include "base/filesystem.h"
#include "base/mapping.h"
#include "host/directory.h"

namespace kvtier {

Names Chain(std::string_view prefix, size_t count, size_t first) {
  Names keys(count, std::string(prefix));
  for (std::string& key : keys) key += std::to_string(first++);
  return keys;
}

std::string Payload(std::string_view key, size_t size, uint64_t version) {
  std::string bytes(RoundUp(size, sizeof(uint64_t)), '\0');
  uint64_t word = Hash64(key, version ^ size << 20);
  for (size_t at = 0; at < size; at += sizeof(word)) {
    word = word * 6364136223846793005 + 1442695040888963407;
    Emit(reinterpret_cast<std::byte*>(&bytes[at]), word ^ word >> 32);
  }
  bytes.resize(size);
  return bytes;
}

TierConfig MemoryTier(uint64_t capacity_bytes) {
  return {.name = "dram", .capacity_bytes = capacity_bytes};
}

TierConfig DiskTier(std::vector<std::filesystem::path> paths, uint64_t capacity_bytes) {
  return {.name = "disk",
          .type = TierType::kNvme,
          .capacity_bytes = capacity_bytes,
          .paths = std::move(paths),
          .min_free_bytes = 0};
}

std::string ReadAll(const std::filesystem::path& file) { return ReadFile(file).value(); }

void WriteAll(const std::filesystem::path& file, std::string_view contents) {
  std::ofstream(file, std::ios::binary) << contents;
}

bool Eventually(const std::function<bool()>& condition) {
  const Deadline deadline = Now() + std::chrono::seconds(60);
  for (Backoff backoff; !condition();) {
    if (!backoff.Wait(deadline)) return false;
  }
  return true;
}

void PrintTo(Status status, std::ostream* out) { *out << StatusName(status); }

Rig::Rig() {
  std::string pattern = testing::TempDir() + "kvtier-test-XXXXXX";
  root_ = mkdtemp(pattern.data());
  // Only tests of deadlines may depend on the machine's speed.
  config_.timeouts.call_s = 60;
  config_.timeouts.flush_s = 120;
  config_.recovery_wait_s = 60;
  config_.copy_threads = 3;
  config_.shared_poll_s = 0.05;
}

Rig::~Rig() {
  session_ = nullptr;
  remove_all(root_);
}

void Rig::Open(std::vector<TierConfig> tiers) {
  config_.tiers = std::move(tiers);
  Open();
}

void Rig::Open() {
  if (const Result<> opened = TryOpen(); !opened) throw std::runtime_error(opened.error().message);
}

Result<> Rig::TryOpen() {
  session_ = nullptr;
  const auto open_file = [&](const std::filesystem::path& file, bool direct_io) {
    auto device = OpenFileDevice(file, direct_io);
    const auto faults = faults_.find(file.parent_path().parent_path());
    if (device && faults != faults_.end()) *device = WithFaults(std::move(*device), faults->second);
    return device;
  };
  const auto make_store = [&](const TierConfig& tier) {
    return WithFaults(MakeObjectStore(tier), store_faults_);
  };
  const Environment environment{open_file, [this] { return now_.load(); }, make_store, patience_};
  return OpenPool(config_, environment).map([&](auto opened) {
    const std::shared_ptr<Pool> pool = std::move(opened);
    pool_ = pool;
    As("");
  });
}

void Rig::As(std::string tenant, std::string name_space) {
  session_ = std::make_unique<Session>(pool_.lock(), std::move(tenant), std::move(name_space));
}

void Rig::Reopen() {
  const Result<> flushed = session_->Flush();
  EXPECT_TRUE(flushed) << flushed.error().message;
  Open();
}

Statuses Rig::Put(const Names& keys, size_t size, const Lineage& lineage, uint64_t version) {
  const Mapping memory(keys.size() * size);
  BufferList buffers;
  for (size_t i = 0; i < keys.size(); ++i) {
    std::memcpy(memory.data() + i * size, Payload(keys[i], size, version).data(), size);
    buffers.Add(memory.data() + i * size, size);
  }
  return session_->Put(Views(keys), buffers, lineage, session_->deadlines().Call());
}

Statuses Rig::Get(const Names& keys, size_t size, uint64_t version) {
  const Mapping memory(keys.size() * size);
  BufferList buffers;
  for (size_t i = 0; i < keys.size(); ++i) buffers.Add(memory.data() + i * size, size);
  Statuses statuses =
      session_->Get(Views(keys), buffers, ReadMode::kWhole, {}, session_->deadlines().Call());
  for (size_t i = 0; i < keys.size(); ++i) {
    if (statuses[i] != Status::kOk) continue;
    const std::string expected = Payload(keys[i], size, version);
    EXPECT_EQ(std::memcmp(memory.data() + i * size, expected.data(), size), 0)
        << "wrong bytes for " << keys[i];
  }
  return statuses;
}

size_t Rig::Hits(const Names& keys, size_t size) {
  return std::ranges::count(Get(keys, size), Status::kOk);
}

size_t Rig::Lookup(const Names& keys) { return session_->Lookup(Views(keys)); }

size_t Rig::Present(const Names& keys) {
  return std::ranges::count(session_->Find(Views(keys), Probe::kPeek), Status::kOk);
}

Statuses Rig::Remove(const Names& keys) {
  return session_->Remove(Views(keys), session_->deadlines().Flush());
}

std::filesystem::path Rig::Drive(int index) const { return root_ / std::to_string(index); }

std::filesystem::path Rig::FileOf(std::string_view name, int drive) const {
  return Directory::FolderFor(Drive(drive)) / name;
}

TierConfig Rig::Disk(uint64_t capacity_bytes) const { return DiskTier({Drive()}, capacity_bytes); }

TierConfig Rig::Shared() const {
  return {.name = "shared",
          .type = TierType::kNfs,
          .paths = {root_ / "export"},
          .min_free_bytes = 0,
          .parallelism = 4,
          .mount = "/"};
}

Faults& Rig::FaultsOf(int drive) { return faults_[Drive(drive)]; }

}  // namespace kvtier
