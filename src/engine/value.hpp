#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "core/buffer.hpp"
#include "ir/graph.hpp"
#include "treadle/error.hpp"

namespace treadle::engine {

class Batch;
class Value;

/// Why a value was never computed.
struct Failure {
  ErrorKind kind;
  std::string reason;
  /// The last computed value of each storage that was to hold this one.
  std::vector<std::pair<const void*, Ref<Value>>> fallbacks;
};

/// An immutable flat array: pending in a batch, computed, or failed.
class Value final : public Counted {
 public:
  Value(DType dtype, int64_t size, Ref<Buffer> buffer) : size(size), dtype(dtype), buffer(std::move(buffer)) {}
  Value(DType dtype, int64_t size, Batch& batch, ir::NodeId node)
      : size(size), dtype(dtype), node(node), batch(&batch) {}

  Batch* pending_in() const { return batch.load(std::memory_order_acquire); }
  bool is_exposed() const { return !pending_in() && buffer && buffer->is_exposed(); }
  const Failure* failed() const { return pending_in() ? nullptr : failure.get(); }

  const int64_t size;
  const DType dtype;
  const ir::NodeId node = ir::kNone;
  /// While this is set, the two fields below belong to the batch.
  std::atomic<Batch*> batch{nullptr};
  Ref<Buffer> buffer;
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
