#include "graph/kinds.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace treadle::graph {
namespace {

using enum Kind::Flag;
using Rule = Kind::Rule;

constexpr Kind unary(std::string_view type, std::string_view row, std::string_view input = "F", unsigned flags = 0) {
  return {type, row, input, "T", flags, Rule::First};
}

constexpr Kind binary(std::string_view type, std::string_view row, std::string_view inputs = "NN", unsigned flags = 0) {
  return {type, row, inputs, "T", kNumbers | flags};
}

constexpr Kind comparison(std::string_view type, std::string_view row, std::string_view inputs = "NN") {
  return {type, row, inputs, "B", kNumbers};
}

constexpr Kind reduction(std::string_view type, std::string_view row, std::string_view input = "N") {
  return {type, row, input, input == "B" ? "B" : "T", 0, Rule::Reduce};
}

constexpr Kind update(std::string_view type, std::string_view row, std::string_view inputs) {
  return {type,       row, inputs, std::string_view("TTT").substr(0, inputs.rfind('V') + 1), kNumbers | kNoGradient,
          Rule::First};
}

// The arguments of each are those of its row, in order.
constexpr Kind kKinds[] = {
    unary("Neg", "neg", "N"),
    unary("Abs", "abs", "R"),
    unary("Sign", "sign", "N"),
    unary("Square", "square", "N"),
    unary("Reciprocal", "reciprocal"),
    unary("Sqrt", "sqrt"),
    unary("Rsqrt", "rsqrt"),
    unary("Exp", "exp"),
    unary("Expm1", "expm1"),
    unary("Log", "log"),
    unary("Log1p", "log1p"),
    unary("Sin", "sin"),
    unary("Cos", "cos"),
    unary("Tan", "tan"),
    unary("Asin", "asin"),
    unary("Acos", "acos"),
    unary("Atan", "atan"),
    unary("Tanh", "tanh"),
    unary("Erf", "erf"),
    unary("Sigmoid", "sigmoid"),
    unary("Floor", "floor", "F", kNoGradient),
    unary("Ceil", "ceil", "F", kNoGradient),
    unary("Round", "round", "N", kNoGradient),
    unary("Relu", "relu", "N"),
    unary("Relu6", "nn.functional.relu6"),
    unary("LeakyRelu", "nn.functional.leaky_relu"),
    unary("Elu", "nn.functional.elu"),
    unary("Selu", "nn.functional.selu"),
    unary("Softplus", "nn.functional.softplus"),
    unary("Softmax", "softmax"),
    unary("LogSoftmax", "log_softmax"),
    unary("Identity", "clone", "T", kMoves),
    unary("StopGradient", "Tensor.detach", "T", kNoGradient),
    unary("ReverseV2", "flip", "T", kMoves),
    unary("Cumsum", "program.graph_cumsum", "N"),
    unary("ClipByValue", "clamp", "NNN", kNumbers),
    unary("Dropout", "program.graph_dropout", "FR", kNumbers | kRandom),
    {"IsNan", "isnan", "F", "B", 0, Rule::First},
    {"IsInf", "isinf", "F", "B", 0, Rule::First},
    {"IsFinite", "isfinite", "F", "B", 0, Rule::First},
    {"LogicalNot", "logical_not", "B", "B", 0, Rule::First},
    {"Cast", "program.graph_cast", "T", "D", kMoves, Rule::First},
    {"ZerosLike", "zeros_like", "S", "D", kCreates, Rule::First},
    {"OnesLike", "ones_like", "S", "D", kCreates, Rule::First},

    binary("AddV2", "add"),
    binary("Sub", "sub"),
    binary("Mul", "mul"),
    binary("RealDiv", "div", "FF"),
    binary("FloorDiv", "floor_divide", "NN", kNoGradient),
    binary("FloorMod", "remainder"),
    binary("Pow", "pow"),
    binary("Maximum", "program.graph_maximum"),
    binary("Minimum", "program.graph_minimum"),
    binary("SelectV2", "where", "BTT"),
    {"Select", "program.graph_select", "BTT"},
    {"AddN", "program.graph_add_n", "N"},
    comparison("Equal", "eq", "TT"),
    comparison("NotEqual", "ne", "TT"),
    comparison("Less", "lt"),
    comparison("LessEqual", "le"),
    comparison("Greater", "gt"),
    comparison("GreaterEqual", "ge"),
    {"LogicalAnd", "logical_and", "BB", "B"},
    {"LogicalOr", "logical_or", "BB", "B"},
    {"LogicalXor", "logical_xor", "BB", "B"},

    reduction("Sum", "program.graph_sum"),
    reduction("Mean", "program.graph_mean"),
    reduction("Prod", "program.graph_prod"),
    reduction("Max", "program.graph_max"),
    reduction("Min", "program.graph_min"),
    reduction("LogSumExp", "program.graph_logsumexp", "F"),
    reduction("All", "program.graph_min", "B"),
    reduction("Any", "program.graph_max", "B"),
    {"ArgMax", "program.graph_argmax", "T", "D"},
    {"ArgMin", "program.graph_argmin", "T", "D"},
    {"TopKV2", "program.graph_top_k", "N", "TI"},

    {"MatMul", "program.graph_matmul", "NN"},
    {"Tensordot", "private.tensordot", "NN"},
    {"Einsum", "program.graph_einsum", "N"},
    {"MatrixInverse", "linalg.inv", "F"},
    {"MatrixDeterminant", "linalg.det", "F"},

    {"Shape", "program.graph_shape", "S", "D", kCreates, Rule::Shape},
    {"Reshape", "reshape", "T", "T", kMoves, Rule::Reshape},
    {"ExpandDims", "unsqueeze", "T", "T", kMoves},
    {"Squeeze", "program.graph_squeeze", "T", "T", kMoves},
    {"Transpose", "program.graph_transpose", "T"},
    {"Tile", "Tensor.repeat", "T"},
    {"Pad", "program.graph_pad", "T"},
    {"Pack", "stack", "T", "T", kMoves},
    {"ConcatV2", "cat", "T", "T", kMoves},
    {"Unpack", "program.graph_unstack", "T", "*", kMoves},
    {"Split", "program.graph_split", "T", "*"},
    {"SplitV", "program.graph_split_sizes", "T", "*"},
    {"Slice", "program.graph_slice", "T", "T", kMoves},
    {"StridedSlice", "program.graph_subscript", "T", "T", kMoves},
    {"GatherV2", "program.graph_gather", "TI"},
    {"UnsortedSegmentSum", "program.graph_segment_sum", "FI"},
    {"OneHot", "program.graph_one_hot", "I", "D"},

    {"Fill", "full", "", "D", kCreates},
    {"Range", "arange", "", "D", kCreates},
    {"LinSpace", "linspace", "", "D", kCreates},
    {"Eye", "eye", "", "D", kCreates},
    {"RandomUniform", "program.graph_random_uniform", "", "D", kCreates | kRandom},
    {"RandomStandardNormal", "program.graph_random_normal", "", "D", kCreates | kRandom},
    {"TruncatedNormal", "program.graph_truncated_normal", "", "D", kCreates | kRandom},

    {"Conv2D", "program.graph_conv2d", "FF"},
    {"MaxPool", "program.graph_max_pool", "F"},
    {"AvgPool", "program.graph_avg_pool", "F"},
    {"SoftmaxCrossEntropyWithLogits", "program.graph_softmax_cross_entropy", "FF"},
    {"SparseSoftmaxCrossEntropyWithLogits", "program.graph_sparse_cross_entropy", "FI"},
    {"SigmoidCrossEntropyWithLogits", "program.graph_sigmoid_cross_entropy", "FF"},
    {"L2Loss", "program.graph_l2_loss", "F", "T", 0, Rule::Scalar},

    {"Assign", "", "VT", "T", kNoGradient, Rule::First},
    update("AssignAdd", "add", "VN"),
    update("AssignSub", "sub", "VN"),
    update("AssignMul", "mul", "VN"),
    update("ApplyGradientDescent", "program.graph_gradient_descent", "VFR"),
    update("ApplyMomentum", "program.graph_momentum", "VVFR"),
    update("ApplyAdagrad", "program.graph_adagrad", "VVFR"),
    update("ApplyAdadelta", "program.graph_adadelta", "VVVFR"),
    update("ApplyRMSProp", "program.graph_rmsprop", "VVVFR"),
    update("SparseApplyMomentum", "program.graph_sparse_momentum", "VVFIR"),
    update("SparseApplyAdadelta", "program.graph_sparse_adadelta", "VVVFIR"),
    update("SparseApplyRMSProp", "program.graph_sparse_rmsprop", "VVVFIR"),
    update("ApplyAdam", "program.graph_adam", "VVVFRRR"),
};

}  // namespace

const Kind& find_kind(std::string_view type) {
  const Kind* const found = std::ranges::find(kKinds, type, &Kind::type);
  if (found == std::end(kKinds)) fail(ErrorKind::NotImplemented, "a graph has no nodes of the type '{}'", type);
  return *found;
}

}  // namespace treadle::graph
