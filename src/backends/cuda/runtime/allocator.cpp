#include "backends/cuda/runtime/allocator.hpp"

#include <algorithm>
#include <bit>

#include "core/fail.hpp"

namespace treadle::cuda {
namespace {

constexpr std::size_t kSmallestBlock = 512;
constexpr std::size_t kPageBytes = std::size_t{2} << 20;
/// Smaller tensors split nothing, since one that lives long would keep the whole block from the driver.
constexpr std::size_t kSmallestSplit = std::size_t{1} << 20;
/// The cache may hold this much more than twice the peak.
constexpr std::size_t kSpareBytes = std::size_t{1} << 30;

/// Eight sizes for each doubling, so that tensors of nearly one size share blocks.
std::size_t block_size(std::size_t bytes) {
  const std::size_t step = std::clamp(std::bit_floor(bytes) / 8, kSmallestBlock, kPageBytes);
  return round_up(std::max<std::size_t>(bytes, 1), step);
}

std::string readable(std::size_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  return mebibytes < 1024 ? fmt::format("{:.2f} MiB", mebibytes) : fmt::format("{:.2f} GiB", mebibytes / 1024);
}

}  // namespace

class Allocator::BlockBuffer final : public Buffer {
 public:
  BlockBuffer(Allocator& allocator, Block block) : Buffer(block.address), allocator_(allocator), bytes_(block.bytes) {}
  ~BlockBuffer() override { allocator_.give_back({bytes_, data()}); }

 private:
  Allocator& allocator_;
  std::size_t bytes_;
};

Ref<Buffer> Allocator::allocate(std::size_t bytes) {
  refuse_if_forked();
  const std::lock_guard lock(mutex_);
  const Block block = take(block_size(bytes));
  allocated_ += block.bytes;
  note_peak();
  return make_ref<BlockBuffer>(*this, block);
}

void Allocator::give_back(Block block) {
  if (is_forked()) return;  // another thread may have held the mutex at the fork
  const std::lock_guard lock(mutex_);
  allocated_ -= block.bytes;
  cache(block);
}

void Allocator::cache(Block block) {
  std::byte* const end = block.address + block.bytes;
  if (const auto next = free_by_address_.find(end); next != free_by_address_.end() && !segments_.contains(end))
    block.bytes += uncache({next->second, end}).bytes;
  if (auto previous = free_by_address_.lower_bound(block.address);
      previous != free_by_address_.begin() && !segments_.contains(block.address)) {
    const auto [address, bytes] = *--previous;
    if (address + bytes == block.address) block = {uncache({bytes, address}).bytes + block.bytes, address};
  }
  cached_ += block.bytes;
  free_.insert(block);
  free_by_address_.emplace(block.address, block.bytes);
}

Allocator::Block Allocator::uncache(Block block) {
  cached_ -= block.bytes;
  free_.erase(block);
  free_by_address_.erase(block.address);
  return block;
}

Allocator::Block Allocator::take(std::size_t bytes) {
  const auto fit = free_.lower_bound({bytes, nullptr});
  if (fit == free_.end()) return reserve(bytes);
  if (fit->bytes <= bytes + bytes / 8) return uncache(*fit);
  if (bytes < kSmallestSplit) return reserve(bytes);
  const Block whole = uncache(*fit);
  cache({whole.bytes - bytes, whole.address + bytes});
  return {bytes, whole.address};
}

Allocator::Block Allocator::reserve(std::size_t bytes) {
  const ContextScope scope(context_);
  if (cached_ > 2 * peak_ + kSpareBytes) release_cache();
  CUdeviceptr pointer = 0;
  CUresult result = driver().cuMemAlloc(&pointer, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    release_cache();
    result = driver().cuMemAlloc(&pointer, bytes);
  }
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    std::size_t free = 0;
    std::size_t total = 0;
    driver().cuMemGetInfo(&free, &total);
    fail(ErrorKind::OutOfMemory,
         "CUDA out of memory: cannot allocate {} on cuda:{}, which has {} free of {}; Treadle's tensors take {}, and "
         "{} is cached. Use a smaller batch, drop tensors that are no longer needed, or run inference under no_grad()",
         readable(bytes), device_index_, readable(free), readable(total), readable(allocated_),
         readable(cached_ + scratch_.bytes));
  }
  check(result, "allocate memory");
  return {bytes, segments_.emplace(std::bit_cast<std::byte*>(pointer), bytes).first->first};
}

void Allocator::release_cache() {
  finish_work();
  if (scratch_.address && scratch_in_use_ == 0) cache(std::exchange(scratch_, {}));
  std::erase_if(segments_, [&](const auto& segment) {
    const Block whole{segment.second, segment.first};
    if (!free_.contains(whole)) return false;
    driver().cuMemFree(device_pointer(uncache(whole).address));
    return true;
  });
  ++releases_;
}

void Allocator::note_peak() { peak_ = std::max(peak_, allocated_ + scratch_in_use_); }

MemoryUse Allocator::use() {
  refuse_if_forked();
  const std::lock_guard lock(mutex_);
  return {static_cast<std::int64_t>(allocated_), static_cast<std::int64_t>(peak_),
          static_cast<std::int64_t>(cached_ + scratch_.bytes)};
}

void Allocator::reset_peak() {
  refuse_if_forked();
  const std::lock_guard lock(mutex_);
  peak_ = allocated_;
}

void Allocator::empty_cache() {
  const ContextScope scope(context_);
  const std::lock_guard lock(mutex_);
  release_cache();
}

Allocator::Scratch::Scratch(Allocator& allocator, std::size_t bytes) : allocator_(allocator) {
  const std::lock_guard lock(allocator.mutex_);
  if (bytes > allocator.scratch_.bytes) {
    if (allocator.scratch_.address) allocator.cache(std::exchange(allocator.scratch_, {}));
    allocator.scratch_ = allocator.take(block_size(bytes));
  }
  allocator.scratch_in_use_ = bytes;
  allocator.note_peak();
  data_ = allocator.scratch_.address;
}

Allocator::Scratch::~Scratch() {
  const std::lock_guard lock(allocator_.mutex_);
  allocator_.scratch_in_use_ = 0;
}

}  // namespace treadle::cuda
