#pragma once

#include <array>
#include <mutex>

#include "backends/cuda/runtime/driver.hpp"

namespace treadle::cuda {

/// Copies between the host and a device through pinned memory. The device's context must be current.
class Staging {
 public:
  /// Waits for the device only when all the pinned memory is still on its way there.
  void upload(std::byte* destination, const void* source, std::size_t bytes);
  /// Waits for all earlier work.
  void download(void* destination, const std::byte* source, std::size_t bytes);
  /// Pinned memory for a library's work on the host, which serves until the next call. The device's mutex is held.
  std::byte* workspace(std::size_t bytes);

 private:
  struct Chunk {
    std::byte* memory = nullptr;
    /// Follows the last copy out of the chunk.
    CUevent drained = nullptr;
  };

  Chunk& chunk_with_room();

  std::mutex upload_mutex_;
  std::array<Chunk, 16> ring_;
  std::size_t current_ = 0;
  std::size_t used_ = 0;

  std::mutex download_mutex_;
  std::byte* landing_ = nullptr;

  std::byte* workspace_ = nullptr;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace treadle::cuda
