#include "gpu/gpu_rig.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

namespace kvtier {
namespace {

cuda::Address AddressOf(const void* data) { return reinterpret_cast<cuda::Address>(data); }

}  // namespace

void Must(cuda::Code code) {
  if (code != cuda::kSuccess) throw std::runtime_error("CUDA error " + std::to_string(code));
}

void UseGpu(int ordinal) {
  void* context = nullptr;
  Must(cuda::cuInit(0));
  Must(cuda::cuDevicePrimaryCtxRetain(&context, ordinal));
  Must(cuda::cuCtxSetCurrent(context));
}

void* MakeStream() {
  void* stream = nullptr;
  Must(cuda::cuStreamCreate(&stream, cuda::kStreamNonBlocking));
  return stream;
}

Memory::Memory(Kind kind, size_t size) : size_(size) {
  UseGpu(kind == kSecondGpu ? 1 : 0);
  if (kind == kGpu || kind == kSecondGpu) {
    cuda::Address address = 0;
    Must(cuda::cuMemAlloc_v2(&address, size));
    data_ = std::bit_cast<std::byte*>(address);
    Must(cuda::cuMemsetD8Async(address, 0, size, nullptr));
    Must(cuda::cuStreamSynchronize(nullptr));
    BufferList whole(MemoryKind::kGpu);
    whole.Add(data_, size);
    const auto located = LocateBuffers(whole);
    if (!located) throw std::runtime_error(located.error().message);
    gpu_ = *located;
    return;
  }
  host_ = Mapping(size);
  data_ = host_.data();
  if (kind == kPageable) return;
  region_ = std::make_unique<HostRegion>(std::span(data_, size), [size] { return size; });
  const Memory starts_registration(kGpu, 1);
  EXPECT_TRUE(Eventually([&] { return region_->registered_bytes() == size; }));
}

Memory::~Memory() {
  if (gpu_ != nullptr) cuda::cuMemFree_v2(address());
}

void Memory::Write(std::string_view bytes, size_t at) const {
  if (gpu_ == nullptr) {
    std::memcpy(data_ + at, bytes.data(), bytes.size());
    return;
  }
  Must(cuda::cuMemcpy(address() + at, AddressOf(bytes.data()), bytes.size()));
  Must(cuda::cuStreamSynchronize(nullptr));
}

std::string Memory::Read() const {
  if (gpu_ == nullptr) return {reinterpret_cast<const char*>(data_), size_};
  std::string bytes(size_, '\0');
  Must(cuda::cuMemcpy(AddressOf(bytes.data()), address(), size_));
  return bytes;
}

Pages::Pages(Memory::Kind kind, size_t blocks, size_t block_bytes, size_t piece_bytes,
             size_t gap_bytes)
    : memory(kind, blocks * CeilDiv(block_bytes, piece_bytes) * (piece_bytes + gap_bytes)),
      buffers(memory.gpu() != nullptr ? MemoryKind::kGpu : MemoryKind::kHost) {
  std::vector<size_t> slots(memory.size() / (piece_bytes + gap_bytes));
  std::iota(slots.begin(), slots.end(), 0);
  std::ranges::shuffle(slots, std::mt19937(slots.size()));
  auto slot = slots.begin();
  for (size_t block = 0; block < blocks; ++block) {
    buffers.StartBlock();
    for (size_t at = 0; at < block_bytes; at += piece_bytes) {
      buffers.Append(memory.data() + *slot++ * (piece_bytes + gap_bytes) + gap_bytes,
                     std::min(piece_bytes, block_bytes - at));
    }
  }
}

std::string Pages::ImageOf(const std::vector<std::string>& blocks) const {
  std::string image(memory.size(), '\0');
  for (size_t block = 0; block < blocks.size(); ++block) {
    for (const Piece& piece : buffers[block]) {
      blocks[block].copy(&image[piece.data - memory.data()], piece.size, piece.offset);
    }
  }
  return image;
}

std::vector<std::string> Payloads(const Names& keys, size_t size) {
  std::vector<std::string> blocks;
  blocks.reserve(keys.size());
  for (const std::string& key : keys) blocks.push_back(Payload(key, size));
  return blocks;
}

std::vector<uint64_t> CrcsOf(std::string_view block) {
  std::vector<uint64_t> crcs;
  for (size_t at = 0; at < block.size(); at += kChunkBytes) {
    const std::string_view chunk = block.substr(at, kChunkBytes);
    crcs.push_back(Crc64(0, std::as_bytes(std::span(chunk))));
  }
  return crcs;
}

Result<std::vector<std::vector<uint64_t>>> CopyAll(const BufferList& to, Gpu* to_gpu,
                                                   const BufferList& from, Gpu* from_gpu) {
  std::vector<std::vector<uint64_t>> crcs(from.size());
  std::vector<GpuCopy> copies;
  for (size_t i = 0; i < from.size(); ++i) {
    crcs[i].assign(ChunkCount(EndOf(from[i])), 1);
    copies.push_back({to[i], from[i], crcs[i]});
  }
  return CopyWithGpu(copies, to_gpu, from_gpu).map([&] { return crcs; });
}

void ExpectCopies(const Pages& to, const Pages& from) {
  const auto blocks = Payloads(Chain("b", from.buffers.size()), EndOf(from.buffers[0]));
  from.Fill(blocks);
  const auto crcs = CopyAll(to.buffers, to.memory.gpu(), from.buffers, from.memory.gpu());
  ASSERT_TRUE(crcs) << crcs.error().message;
  EXPECT_TRUE(to.Hold(blocks));
  for (size_t i = 0; i < blocks.size(); ++i) ASSERT_EQ((*crcs)[i], CrcsOf(blocks[i])) << i;
}

Blocker::Blocker(void* stream) : stream_(stream) {
  gate_.Close();
  Must(
      cuda::cuLaunchHostFunc(stream, [](void* gate) { static_cast<Gate*>(gate)->Pass(); }, &gate_));
}

Blocker::~Blocker() {
  Release();
  cuda::cuStreamSynchronize(stream_);
}

}  // namespace kvtier
