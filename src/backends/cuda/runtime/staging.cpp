#include "backends/cuda/runtime/staging.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/base.hpp"

namespace treadle::cuda {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{4} << 20;
constexpr std::size_t kLandingBytes = std::size_t{256} << 10;

std::byte* allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check(driver().cuMemHostAlloc(&memory, bytes, 0), "allocate pinned memory");
  return static_cast<std::byte*>(memory);
}

}  // namespace

Staging::Chunk& Staging::chunk_with_room() {
  if (used_ == kChunkBytes) {
    check(driver().cuEventRecord(ring_[current_].drained, kStream), "record an event");
    const std::size_t next = (current_ + 1) % ring_.size();
    if (ring_[next].drained) check(driver().cuEventSynchronize(ring_[next].drained), "finish a copy");
    current_ = next;
    used_ = 0;
  }
  Chunk& chunk = ring_[current_];
  if (!chunk.memory) chunk.memory = allocate_pinned(kChunkBytes);
  if (!chunk.drained) check(driver().cuEventCreate(&chunk.drained, CU_EVENT_DISABLE_TIMING), "create an event");
  return chunk;
}

void Staging::upload(std::byte* destination, const void* source, std::size_t bytes) {
  const std::lock_guard lock(upload_mutex_);
  for (std::size_t done = 0; done < bytes;) {
    const Chunk& chunk = chunk_with_room();
    const std::size_t piece = std::min(bytes - done, kChunkBytes - used_);
    std::memcpy(chunk.memory + used_, static_cast<const std::byte*>(source) + done, piece);
    check(driver().cuMemcpyHtoDAsync(device_pointer(destination + done), chunk.memory + used_, piece, kStream),
          "copy to the device");
    used_ += round_up(piece, 256);
    done += piece;
  }
}

void Staging::download(void* destination, const std::byte* source, std::size_t bytes) {
  const auto copy_to = [&](void* host) {
    if (bytes > 0) check(driver().cuMemcpyDtoHAsync(host, device_pointer(source), bytes, kStream), "copy to the host");
    finish_work();
  };
  // The driver pipelines a large copy through pinned memory of its own.
  if (bytes == 0 || bytes > kLandingBytes) return copy_to(destination);
  const std::lock_guard lock(download_mutex_);
  if (!landing_) landing_ = allocate_pinned(kLandingBytes);
  copy_to(landing_);
  std::memcpy(destination, landing_, bytes);
}

std::byte* Staging::workspace(std::size_t bytes) {
  if (bytes > workspace_bytes_) {
    std::byte* const outgrown = std::exchange(workspace_, allocate_pinned(bytes));
    workspace_bytes_ = bytes;
    if (outgrown) check(driver().cuMemFreeHost(outgrown), "free pinned memory");
  }
  return workspace_;
}

}  // namespace treadle::cuda
