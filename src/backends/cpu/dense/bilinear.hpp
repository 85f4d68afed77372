#pragma once

#include <cstddef>
#include <memory>

#include "backends/cpu/task.hpp"

namespace treadle::cpu {

/// What a kernel is given beside its arrays. Either may be null.
struct Extras {
  /// Only for a kernel that `uses_finisher()`, which must then apply it to all of its result.
  const Finisher* finisher = nullptr;
  /// The buffer of `b`, if that outlasts the run unchanged, and so can keep what is derived from it.
  Buffer* weights = nullptr;
};

/// A matrix product or a convolution of fixed sizes.
class Bilinear {
 public:
  virtual ~Bilinear() = default;
  virtual std::size_t workspace_bytes() const = 0;
  virtual bool uses_finisher() const { return false; }
  virtual void run(const void* a, const void* b, void* result, std::byte* workspace, const Extras& extras) const = 0;
};

using BilinearPtr = std::unique_ptr<Bilinear>;

TaskPtr make_bilinear_task(const ir::Graph& graph, ir::NodeId id, BilinearPtr kernel);
/// A task around what `make` returns for the node. For 16-bit floats that may be null: `make` is then given the same
/// node in float32, and the task converts the operands and the result.
TaskPtr make_bilinear_task(const ir::Graph& graph, ir::NodeId id, BilinearPtr (*make)(const ir::Node&));

/// Lays out the parts of a workspace.
class WorkspaceLayout {
 public:
  /// The offset of a new part, aligned to a cache line.
  std::size_t add(std::size_t bytes) { return std::exchange(bytes_, bytes_ + (bytes + 63) / 64 * 64); }
  std::size_t bytes() const { return bytes_; }

 private:
  std::size_t bytes_ = 0;
};

template <class T>
T* part_at(std::byte* workspace, std::size_t offset) {
  return reinterpret_cast<T*>(workspace + offset);
}

/// The offset of the `index`-th element, in row-major order, of the first `rank` dimensions of `layout`.
inline int64_t offset_of(const Layout& layout, std::size_t rank, int64_t index) {
  int64_t offset = 0;
  for (std::size_t dim = rank; dim > 1; index /= layout.shape[dim]) {
    --dim;
    offset += index % layout.shape[dim] * layout.strides[dim];
  }
  return offset + index * layout.strides[0];
}

}  // namespace treadle::cpu
