#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>

#include "core/base.hpp"
#include "engine/value.hpp"
#include "ir/primitive.hpp"
#include "tensor/access.hpp"
#include "treadle/generator.hpp"
#include "treadle/tensor.hpp"

// Primitives on tensors. They record no derivative and promote nothing, but they do broadcast, check devices, widen
// narrow numbers and round the result back, and deal with empty tensors. A result is row-major, but for an elementwise
// one in an op that keeps the order of its operands (`tensor/order.hpp`).

namespace treadle::prim {

using ir::Prim;

Tensor empty(const Shape& shape, DType dtype, Device device);
Tensor fill(const Shape& shape, const Scalar& value, DType dtype, Device device);
/// 0, 1, 2, ... in row-major order; int32 or int64.
Tensor iota(const Shape& shape, DType dtype, Device device);
/// Uniform bits, as int32 or int64; the generator advances by one draw for each element.
Tensor random_bits(const Shape& shape, DType dtype, Device device, const Generator& generator);

/// A row-major tensor with a storage of its own.
Tensor copy(const Tensor& x);
/// `x` if it is contiguous, or else a copy.
Tensor dense(const Tensor& x);
/// `x` if it has the dtype already. A complex number loses its imaginary part.
Tensor cast(const Tensor& x, DType dtype);
Tensor transfer(const Tensor& x, Device device);
/// Another view of the storage of `x`, outside the graph. The layout is not checked.
Tensor alias(const Tensor& x, Layout layout);
/// `x` in another shape of the same size, as an alias if it can be.
Tensor reshape(const Tensor& x, const Shape& shape);

Tensor unary(Prim prim, const Tensor& x);
/// Converts both to the real `dtype` first.
Tensor binary(Prim prim, const Operand& a, const Operand& b, DType dtype);
Tensor select(const Tensor& condition, const Operand& a, const Operand& b, DType dtype);

/// Reduces the wrapped and sorted `dims`, which stay with size 1. Max and Min must have something to reduce.
Tensor reduce(Prim prim, const Tensor& x, const Dims& dims);

/// Replaces the elements of `target` with `source`, converted and broadcast. No version or history changes.
/// To other threads this is one step.
void write(const Tensor& target, const Operand& source);

struct ResultType {
  Shape shape;
  DType dtype;
};

/// Records a primitive that is never fused. Operands are made contiguous, but for a Matmul's, and must be on one device
/// and have the dtypes that the primitive takes. The caller deals with empty operands and results. What the device
/// lacks runs on the CPU.
SmallVector<Tensor, 4> call(Prim prim, std::initializer_list<std::reference_wrapper<const Tensor>> operands,
                            const SmallVector<ResultType, 4>& results, const ir::Attributes& attributes = {});

/// A composite primitive on its operands, which must outlive it. An undefined one is absent.
class Composite {
 public:
  Composite(Prim prim, const Tensors& operands, const ir::Attributes& attributes);

  /// Whether their device runs it whole.
  bool is_supported() const { return is_supported_; }
  Tensors record(const SmallVector<ResultType, 4>& results) const;

 private:
  Prim prim_;
  Device device_;
  ir::Attributes attributes_;
  SmallVector<Ref<engine::Value>, 5> values_;
  SmallVector<engine::Source, 5> sources_;
  bool is_supported_ = false;
};

/// Whether the host can get the elements of `x`, which it cannot on the meta device or under `vmap`.
bool is_readable(const Tensor& x);

/// The integer tensor `x`, once every element is known to be in [low, high] or to be `exempt`. The CPU checks now;
/// other devices put 0 in place of a bad element and raise at the next read. `message` has one `{}`, for the element,
/// and is built only when it is needed.
Tensor checked_range(const Tensor& x, int64_t low, int64_t high, ErrorKind kind,
                     const std::function<std::string()>& message, std::optional<int64_t> exempt = {});
/// The same for any condition: `ok` is a bool tensor with the shape of `x`.
Tensor checked(const Tensor& x, const Tensor& ok, ErrorKind kind, std::string_view message);

/// `results`, which a device computes only with the check that gave the zeros `checked`. That has their first sizes.
Tensors after_check(const Tensor& checked, Tensors results);

/// The device of the tensors among `operands`; a CPU tensor of no dimensions goes with any. Undefined ones are skipped.
Device common_device(std::initializer_list<Operand> operands);

}  // namespace treadle::prim
