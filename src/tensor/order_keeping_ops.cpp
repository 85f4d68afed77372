#include "tensor/order_keeping_ops.hpp"

#include <unordered_set>

namespace treadle {
namespace {

/// A peer test holds the strides of every op's results against PyTorch's.
constexpr std::string_view kNames[] = {
    // Copies and conversions.
    "clone", "tensor", "to", "type_as", "cpu", "cuda", "bool", "byte", "char", "short", "int", "long", "half",
    "bfloat16", "float", "double", "cfloat", "cdouble", "empty_like", "zeros_like", "ones_like", "full_like",
    "rand_like", "randn_like", "randint_like", "flip", "sort", "argsort",
    // Arithmetic.
    "neg", "negative", "abs", "absolute", "sign", "reciprocal", "square", "add", "sub", "subtract", "mul", "multiply",
    "div", "divide", "true_divide", "floor_divide", "remainder", "fmod", "pow", "lerp", "addcmul", "addcdiv", "floor",
    "ceil", "trunc", "round", "frac", "in-place operator",
    // Analysis.
    "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "asin", "arcsin",
    "acos", "arccos", "atan", "arctan", "sinh", "cosh", "tanh", "asinh", "arcsinh", "acosh", "arccosh", "atanh",
    "arctanh", "erf", "erfinv", "sigmoid", "logit", "atan2", "arctan2", "hypot", "logaddexp", "xlogy", "copysign",
    "deg2rad", "rad2deg", "complex", "polar", "conj", "resolve_conj", "resolve_neg", "angle", "diff",
    // Comparisons, bits and choices.
    "eq", "ne", "not_equal", "lt", "less", "le", "less_equal", "gt", "greater", "ge", "greater_equal", "isnan", "isinf",
    "isfinite", "isclose", "logical_not", "logical_and", "logical_or", "logical_xor", "bitwise_not", "bitwise_and",
    "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift", "where", "maximum", "max", "min",
    "minimum", "clamp", "clip", "clamp_min", "clamp_max", "nan_to_num",
    // Layers and losses.
    "relu", "gelu", "silu", "mish", "softplus", "softsign", "elu", "selu", "glu", "leaky_relu", "prelu", "hardtanh",
    "relu6", "hardsigmoid", "hardswish", "dropout", "dropout1d", "dropout2d", "normalize", "mse_loss", "l1_loss",
    "huber_loss", "smooth_l1_loss", "kl_div", "binary_cross_entropy", "binary_cross_entropy_with_logits",
    // The steps of optimizers.
    "SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta"};

}  // namespace

bool is_order_keeping_op(std::string_view name) {
  static const auto* const names = new std::unordered_set<std::string_view>(std::begin(kNames), std::end(kNames));
  if (name.ends_with('_')) name.remove_suffix(1);
  return names->contains(name);
}

}  // namespace treadle
