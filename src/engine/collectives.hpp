#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "treadle/dtype.hpp"

// What `distributed` asks of a library that carries one device's memory between processes.

namespace treadle::engine {

enum class Reduction : std::uint8_t { Sum, Product, Min, Max, And, Or, Xor };

struct Piece {
  std::byte* data = nullptr;
  std::size_t bytes = 0;
};

/// Calls are ordered with the device's other work. Every process makes the same one, and no size is 0.
class Collectives {
 public:
  virtual ~Collectives() = default;

  /// `dtype` is int32, int64, float32 or float64.
  virtual void all_reduce(const std::byte* input, std::byte* output, std::size_t count, DType dtype,
                          Reduction reduction) = 0;
  /// The process `source` reads `data`, and the others write it.
  virtual void broadcast(std::byte* data, std::size_t bytes, int source) = 0;
  /// `output` has room for the `bytes` of every process.
  virtual void all_gather(const std::byte* input, std::byte* output, std::size_t bytes) = 0;
  /// A piece for each process, and one from each. They may be empty, and those of this process are.
  virtual void all_to_all(std::span<const Piece> sent, std::span<const Piece> received) = 0;
};

/// The CUDA back end exports this as `treadle_nccl`. `host` connects the same processes, and introduces them.
using ConnectNccl = Collectives*(int device_index, int rank, int size, Collectives& host);

}  // namespace treadle::engine
