#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "core/buffer.hpp"
#include "ir/graph.hpp"
#include "treadle/error.hpp"

namespace treadle::engine {

class Batch;
struct Doubt;
struct Recipe;

/// Why a value was never computed.
struct Failure {
  ErrorKind kind;
  std::string reason;
};

/// An immutable flat array: pending in a batch, computed, or failed. A pending one for which there was no memory is
/// *stalled*: it has a recipe in place of a node, and its next use tries again.
class Value final : public Counted {
 public:
  Value(DType dtype, int64_t size, Ref<Buffer> buffer);
  Value(DType dtype, int64_t size, Batch& batch, ir::NodeId node);
  ~Value() override;

  Batch* pending_in() const { return batch.load(std::memory_order_acquire); }
  bool is_exposed() const { return !pending_in() && buffer && buffer->is_exposed(); }

  const int64_t size;
  const DType dtype;
  /// The `ThreadState::call` that recorded it.
  std::uint32_t call = 0;
  /// The checks that it depends on, on a device whose faults come late.
  Ref<Doubt> doubt;
  /// Under `vmap`, it has these and no elements, and never reaches a batch (`tensor/batching.hpp`).
  Ref<Counted> examples;
  /// The quantised weights that it was restored from, which a product reads in its place.
  Ref<Value> codes;

  /// While `batch` is set, all of these belong to it.
  ir::NodeId node = ir::kNone;
  std::atomic<Batch*> batch{nullptr};
  Ref<Buffer> buffer;
  std::unique_ptr<Recipe> recipe;
  std::unique_ptr<Failure> failure;
};

/// An operand to record: a view of a value, or a scalar.
struct Source {
  /// Null for a scalar.
  Value* value = nullptr;
  DType dtype = DType::Float32;
  const Shape* shape = nullptr;
  /// Null if the view is the whole value in row-major order.
  const Strides* strides = nullptr;
  /// The view's offset, or the scalar's bytes.
  ir::Word argument = 0;
};

}  // namespace treadle::engine
