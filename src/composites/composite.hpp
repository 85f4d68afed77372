#pragma once

#include <bit>

#include "ops/support.hpp"

// Composite primitives. A back end may run one whole, as `ir/primitive.hpp` describes it. Where it will not, the
// primitive's decomposition into ops runs in its place. The choice depends on the operands alone.

namespace treadle::composite {

using Types = SmallVector<prim::ResultType, 4>;

/// An operand that the primitive can do without may be undefined.
struct Call {
  Tensors operands;
  ir::Attributes attributes;
};

struct Definition {
  Prim prim;
  /// The name of the derivative, where the primitive runs whole.
  const char* derivative;
  /// How many of the results are differentiable. They come first.
  std::size_t output_count;
  Types (*types)(const Call&);
  /// It records its own derivatives, and leaves out any result that only `gradients` reads.
  Tensors (*decomposition)(const Call&);
  /// The first derivatives by a primitive of their own; none if that cannot give all that are needed. They are then
  /// found through the decomposition, as higher ones always are.
  Tensors (*gradients)(const Call&, const Tensors& results, const Tensors& of_outputs, const Needed&) = nullptr;
  /// If not null, it records all derivatives from the results, whichever way they were found. The decomposition then
  /// records none, and gives all the results.
  void (*derive)(const Call&, Tensors& results) = nullptr;
};

Tensors apply(const Definition& definition, const Call& call);
/// As `apply` does where the primitive is not supported.
Tensors decompose(const Definition& definition, const Call& call);

/// A real number among the attributes.
inline int64_t attribute_of(double number) { return std::bit_cast<int64_t>(number); }
inline double real_attribute(const Call& call, std::size_t index) {
  return std::bit_cast<double>(call.attributes[index]);
}

extern const Definition kAttention;
extern const Definition kSoftmax;
extern const Definition kLogSoftmax;
extern const Definition kLayerNorm;
extern const Definition kRmsNorm;
extern const Definition kBatchNorm;
extern const Definition kCrossEntropy;
extern const Definition kLstm;
extern const Definition kDequantize;
extern const Definition kQuantizedLinear;

/// The hidden state and the memory after one step of `kLstm`.
Tensors lstm_step(const Tensor& all_gates, const Tensor& memory);
/// What `kCrossEntropy` gives for logits, for log-probabilities.
Tensor negative_log_likelihood(const Call& call);

}  // namespace treadle::composite
