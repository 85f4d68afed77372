#pragma once

#include <array>
#include <utility>

#include "tensor/tape.hpp"
#include "treadle/modes.hpp"

namespace treadle {

using tape::Needed;
using tape::Output;

/// Saves the op's own result.
inline constexpr Output kResult;

/// Whether a derivative with respect to `input` would be recorded now.
bool wants_grad(const Operand& input);

namespace tape {

template <class Base, class Function, std::size_t N>
struct Closure : Base {
  template <class... Items>
  explicit Closure(Function function, Items&&... items)
      : function(std::move(function)), saved{std::forward<Items>(items)...} {
    this->saves_tensors = N > 0;
  }

  template <class... Leading>
  auto invoke(Node& owner, const Leading&... leading) const {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return function(leading..., saved[I].unpack(owner)...);
    }(std::make_index_sequence<N>());
  }

  Function function;
  std::array<Saved, N> saved;
};

template <class Function, std::size_t N>
struct RuleOf final : Closure<Rule, Function, N> {
  using Closure<Rule, Function, N>::Closure;
  Tensor apply(Node& owner, const Tensor& gradient) const override { return this->invoke(owner, gradient); }
};

template <class Function, std::size_t N>
struct JointRuleOf final : Closure<JointRule, Function, N> {
  using Closure<JointRule, Function, N>::Closure;
  Tensors apply(Node& owner, const Tensors& gradients, const Needed& needed) const override {
    return this->invoke(owner, gradients, needed);
  }
};

inline Saved save(std::span<const Tensor> /*results*/, const Tensor& tensor) { return tensor; }
inline Saved save(std::span<const Tensor> /*results*/, const Operand& operand) { return operand; }
inline Saved save(std::span<const Tensor> results, Output output) { return {results[output.index], output}; }

/// A node for `results` with an edge to each input; null if none of them wants a gradient.
Ref<Node> joint_node(const char* name, const Tensors& inputs, const Tensors& results);

}  // namespace tape

/// Gives a new result, computed from primitives or under `NoGrad`, its derivative:
///
///     return Derivative("MulBackward0", prim::binary(Prim::Mul, a, b, dtype))
///         .wrt(a, [](const Tensor& g, const Operand& b) { return g * b; }, b)
///         .wrt(b, [](const Tensor& g, const Operand& a) { return g * a; }, a);
///
/// A rule gets the result's gradient and then what was saved: tensors (undefined ones too), operands, or `kResult`. It
/// captures only plain values, never a tensor. Rules are written with public ops, which gives higher derivatives. What
/// a rule returns is summed to the input's shape and converted to its dtype.
class Derivative {
 public:
  Derivative(const char* name, Tensor result) : name_(name), result_(std::move(result)) {}

  /// Does nothing if `input` is a number, is undefined, or wants no gradient.
  template <class Function, class... Items>
  Derivative&& wrt(const Operand& input, Function rule, const Items&... saved) && {
    if (wants_grad(input)) {
      connect(input.tensor(),
              make_ref<tape::RuleOf<Function, sizeof...(Items)>>(std::move(rule), tape::save({&result_, 1}, saved)...));
    }
    return std::move(*this);
  }

  operator Tensor() && {
    if (node_) tape::set_history(result_, {std::move(node_), 0});
    return std::move(result_);
  }

 private:
  void connect(const Tensor& input, Ref<tape::Rule> rule);

  const char* name_;
  Tensor result_;
  Ref<tape::Node> node_;
};

/// One rule for all the inputs of an op that has several results, or whose gradients share their work:
///
///     Tensors rule(const Tensors& gradients, const Needed& needed, const Tensor& saved...)
///
/// `Output{i}` saves `results[i]`. Integer and undefined results get no history.
template <class Function, class... Items>
void joint_derivative(const char* name, const Tensors& inputs, const Tensors& results, Function rule,
                      const Items&... saved) {
  const Ref<tape::Node> node = tape::joint_node(name, inputs, results);
  if (!node) return;
  node->joint_rule =
      make_ref<tape::JointRuleOf<Function, sizeof...(Items)>>(std::move(rule), tape::save(results, saved)...);
}

/// Renames the derivative of a composite op's new result to PyTorch's, which is what a printed tensor shows.
Tensor named(const char* name, Tensor result);

}  // namespace treadle
