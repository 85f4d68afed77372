#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "backends/cuda/runtime/driver.hpp"
#include "core/buffer.hpp"
#include "treadle/runtime.hpp"

namespace treadle::cuda {

/// Every block starts on a multiple of this.
inline constexpr std::size_t kAlignment = 256;

/// Caches a device's memory. All work is on one stream, so a block can be handed out again as soon as it is given back.
/// The choice among free blocks is by size and then address, so that the steps of a loop get the same addresses.
/// A large block is split for a smaller tensor, and its parts are merged again when they are free.
class Allocator {
 public:
  Allocator(CUcontext context, int device_index) : context_(context), device_index_(device_index) {}

  Ref<Buffer> allocate(std::size_t bytes);
  MemoryUse use();
  void reset_peak();
  void empty_cache();
  /// How often memory has gone back to the driver. An address may then come to name another allocation.
  std::int64_t releases() const { return releases_; }

  /// The use, for one run, of the scratch memory that all runs share. It stays at its address until it has to grow.
  class Scratch {
   public:
    Scratch(Allocator& allocator, std::size_t bytes);
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch();

    std::byte* data() const { return data_; }

   private:
    Allocator& allocator_;
    std::byte* data_;
  };

 private:
  class BlockBuffer;
  struct Block {
    std::size_t bytes = 0;
    std::byte* address = nullptr;
    auto operator<=>(const Block&) const = default;
  };

  void give_back(Block block);
  // The rest need the mutex.
  void cache(Block block);
  Block uncache(Block block);
  Block take(std::size_t bytes);
  Block reserve(std::size_t bytes);
  void release_cache();
  void note_peak();

  CUcontext context_;
  int device_index_;
  std::mutex mutex_;
  /// The sizes of the driver's allocations, and of the free blocks, by address.
  std::map<std::byte*, std::size_t> segments_;
  std::map<std::byte*, std::size_t> free_by_address_;
  std::set<Block> free_;
  Block scratch_;
  std::size_t scratch_in_use_ = 0;
  std::size_t allocated_ = 0;
  std::size_t cached_ = 0;
  std::size_t peak_ = 0;
  std::atomic<std::int64_t> releases_{0};
};

}  // namespace treadle::cuda
