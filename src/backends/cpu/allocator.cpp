#include "backends/cpu/allocator.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <new>
#include <vector>

#include "backends/cpu/control_groups.hpp"
#include "core/fail.hpp"

// AddressSanitizer would not know that the padding after an array is out of bounds.
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) (void(start), void(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) (void(start), void(bytes))
#endif

namespace treadle::cpu {
namespace {

constexpr std::size_t kAlignment = 64;
constexpr std::size_t kLarge = std::size_t{64} << 10;
constexpr std::size_t kPage = 4096;
constexpr std::size_t kHugePage = std::size_t{2} << 20;

/// The system lends more than this, and kills the process when it is used.
int64_t capacity() {
  struct sysinfo system{};
  sysinfo(&system);
  const auto memory = static_cast<int64_t>(system.totalram * system.mem_unit);
  const auto swap = static_cast<int64_t>(system.totalswap * system.mem_unit);
  return std::min(memory, read_group_limits().memory_bytes.value_or(memory)) + swap;
}

/// Whether the limits that `ulimit -v` and `ulimit -d` set let the process map this many more bytes.
bool may_map(int64_t bytes) {
  rlimit all{};
  rlimit data{};
  getrlimit(RLIMIT_AS, &all);
  getrlimit(RLIMIT_DATA, &data);
  if (all.rlim_cur == RLIM_INFINITY && data.rlim_cur == RLIM_INFINITY) return true;
  std::array<rlim_t, 6> pages{};  // all are first, and those of data last
  std::ifstream sizes("/proc/self/statm");
  for (rlim_t& count : pages) sizes >> count;
  const auto more = static_cast<rlim_t>(bytes);
  return pages.front() * kPage + more <= all.rlim_cur && pages.back() * kPage + more <= data.rlim_cur;
}

class TinyBuffer final : public Buffer {
 public:
  static constexpr std::size_t kCapacity = kAlignment - 16;
  explicit TinyBuffer(std::size_t bytes) : Buffer(bytes_) {
    ASAN_POISON_MEMORY_REGION(bytes_ + bytes, kCapacity - bytes);
  }

 private:
  alignas(16) std::byte bytes_[kCapacity];
};

class SmallBuffer final : public Buffer {
 public:
  // Padding a plain block is several times faster than `aligned_alloc`.
  SmallBuffer(std::byte* block, std::size_t bytes) : Buffer(aligned(block)), block_(block) {
    ASAN_POISON_MEMORY_REGION(data() + bytes, block + kAlignment - data());
  }
  ~SmallBuffer() override { std::free(block_); }

 private:
  static std::byte* aligned(std::byte* block) { return block + -reinterpret_cast<std::uintptr_t>(block) % kAlignment; }

  void* block_;
};

class BlockCache {
 public:
  struct Block {
    void* data;
    std::size_t bytes;
    /// Where the memory starts. Arrays that start alike within a page evict each other from the first cache.
    std::size_t stagger;
  };

  static BlockCache& instance() {
    static auto* const cache = new BlockCache;
    return *cache;
  }

  Block take(std::size_t bytes) {
    // Eight sizes to each doubling, so that a block serves requests that are near its size.
    bytes = round_up(bytes, std::bit_floor(bytes) / 8);
    const std::lock_guard guard(mutex);
    const auto known =
        std::find_if(idle_.rbegin(), idle_.rend(), [&](const Block& block) { return block.bytes == bytes; });
    Block block{nullptr, bytes, 0};
    if (known != idle_.rend()) {
      block = *known;
      idle_.erase(std::next(known).base());
      use_.cached -= static_cast<int64_t>(bytes);
    } else {
      // The process then holds little more than it has needed at one time.
      const int64_t needed = use_.allocated + static_cast<int64_t>(bytes);
      if (!can_hold(needed)) fail_to_allocate(bytes);
      shrink_to(std::min(std::max(high_water_, needed) + kSlack, capacity_) - needed);
      block.data = map(bytes);
      block.stagger = blocks_made_++ * 5 * 256 % kPage;
    }
    use_.allocated += static_cast<int64_t>(bytes);
    use_.peak = std::max(use_.peak, use_.allocated);
    high_water_ = std::max(high_water_, use_.allocated);
    return block;
  }

  bool has_room(int64_t bytes) {
    const std::lock_guard guard(mutex);
    return bytes <= use_.cached || (can_hold(use_.allocated + bytes) && may_map(bytes - use_.cached));
  }

  void give_back(Block block) {
    const std::lock_guard guard(mutex);
    idle_.push_back(block);
    use_.allocated -= static_cast<int64_t>(block.bytes);
    use_.cached += static_cast<int64_t>(block.bytes);
    shrink_to(kMostCached);
  }

  /// Frees the blocks that have been idle longest.
  void shrink_to(int64_t bytes) {
    auto kept = idle_.begin();
    for (; use_.cached > bytes || idle_.end() - kept > kMostBlocks; ++kept) {
      munmap(kept->data, kept->bytes + kPage);
      use_.cached -= static_cast<int64_t>(kept->bytes);
    }
    idle_.erase(idle_.begin(), kept);
  }

  MemoryUse& use() { return use_; }

  [[noreturn]] void fail_to_allocate(std::size_t bytes) const {
    struct sysinfo system{};
    sysinfo(&system);
    fail(ErrorKind::OutOfMemory, "cannot allocate {} bytes on cpu: {} are in use, {} cached and {} free", bytes,
         use_.allocated, use_.cached,
         std::min(static_cast<int64_t>(system.freeram * system.mem_unit), capacity_ - use_.allocated - use_.cached));
  }

  std::mutex mutex;

 private:
  static constexpr int64_t kSlack = int64_t{64} << 20;
  static constexpr int64_t kMostCached = int64_t{2} << 30;
  static constexpr int64_t kMostBlocks = 1024;

  bool can_hold(int64_t bytes) {
    if (bytes > kSlack && capacity_ == INT64_MAX) capacity_ = capacity();
    return bytes <= capacity_;
  }

  /// `bytes` and a page. A large block starts on a huge page, so that the system can back all of it with those.
  void* map(std::size_t bytes) {
    const std::size_t spare = bytes >= kHugePage ? kHugePage : 0;
    const auto attempt = [&] {
      return mmap(nullptr, bytes + kPage + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    };
    void* mapping = attempt();
    if (mapping == MAP_FAILED) {
      shrink_to(0);
      mapping = attempt();
    }
    if (mapping == MAP_FAILED) fail_to_allocate(bytes);
    if (spare == 0) return mapping;
    const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(mapping) % kHugePage;
    std::byte* data = static_cast<std::byte*>(mapping) + skipped;
    if (skipped > 0) munmap(mapping, skipped);
    munmap(data + bytes + kPage, spare - skipped);
    madvise(data, bytes, MADV_HUGEPAGE);
    return data;
  }

  /// The longest idle first.
  std::vector<Block> idle_;
  MemoryUse use_;
  int64_t high_water_ = 0;
  /// Looked up once it could matter.
  int64_t capacity_ = INT64_MAX;
  std::size_t blocks_made_ = 0;
};

class LargeBuffer final : public Buffer {
 public:
  LargeBuffer(BlockCache::Block block, std::size_t bytes)
      : Buffer(static_cast<std::byte*>(block.data) + block.stagger), block_(block) {
    ASAN_POISON_MEMORY_REGION(data() + bytes, block.bytes + kPage - block.stagger - bytes);
  }
  ~LargeBuffer() override {
    ASAN_UNPOISON_MEMORY_REGION(block_.data, block_.bytes + kPage);
    BlockCache::instance().give_back(block_);
  }

 private:
  BlockCache::Block block_;
};

}  // namespace

Ref<Buffer> allocate(std::size_t bytes) try {
  if (bytes <= TinyBuffer::kCapacity) return make_ref<TinyBuffer>(bytes);
  if (bytes >= kLarge) return make_ref<LargeBuffer>(BlockCache::instance().take(bytes), bytes);
  void* block = std::malloc(bytes + kAlignment);
  if (!block) BlockCache::instance().fail_to_allocate(bytes);
  return make_ref<SmallBuffer>(static_cast<std::byte*>(block), bytes);
} catch (const std::bad_alloc&) {
  BlockCache::instance().fail_to_allocate(bytes);
}

bool has_room(int64_t bytes) { return BlockCache::instance().has_room(bytes); }

MemoryUse memory_use() {
  const std::lock_guard guard(BlockCache::instance().mutex);
  return BlockCache::instance().use();
}

void reset_peak_memory() {
  const std::lock_guard guard(BlockCache::instance().mutex);
  MemoryUse& use = BlockCache::instance().use();
  use.peak = use.allocated;
}

void empty_cache() {
  const std::lock_guard guard(BlockCache::instance().mutex);
  BlockCache::instance().shrink_to(0);
}

void guard_allocator_against_fork() {
  const auto unlock = [] { BlockCache::instance().mutex.unlock(); };
  pthread_atfork([] { BlockCache::instance().mutex.lock(); }, unlock, unlock);
}

}  // namespace treadle::cpu
