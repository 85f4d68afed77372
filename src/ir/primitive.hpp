#pragma once

#include <cstdint>
#include <string_view>

#include "ir/attributes.hpp"

namespace treadle::ir {

/// The pure functions that back ends implement. A result is always a dense row-major array.
///
/// "Arithmetic" means int32, int64, float32 or float64: narrower numbers are widened, and complex ones taken apart,
/// before they get here. No primitive is recorded with an empty operand or result.
enum class Prim : std::uint8_t {
  /// A value that was computed before the batch.
  Input,
  /// A further result of the nearest earlier node that is no `Result`.
  Result,

  // Elementwise. Every operand is a scalar, or a strided view with the shape of the result.

  Copy,    ///< any dtype
  Cast,    ///< between real dtypes, as PyTorch's; float16 and bfloat16 only to and from float32
  Iota,    ///< the element's row-major position; int32 or int64
  Random,  ///< (key, counter), both int64 scalars: Threefry-2x32-20 of counter + position, low words first.
           ///< An int32 result is word 0; an int64 result has word 1 above it.
  Select,  ///< (bool condition, a, b); any dtype
  Check,   ///< (integer x, bool ok): x where ok, or else 0 and the fault `attributes[0]` is raised with x. Not on the
           ///< CPU.
  Real,
  Imag,
  Complex,  ///< (real, imag)
  // Arithmetic. Integers wrap.
  Neg,
  Abs,
  Add,
  Sub,
  Mul,
  Div,  ///< integers truncate; x / 0 is 0 and lowest / -1 wraps
  Rem,  ///< C's fmod and %; x % 0 is 0 for integers
  Pow,  ///< for integers, a negative exponent gives 0 unless the base is 1 or -1
  Max,  ///< a > b || isnan(a) ? a : b
  Min,  ///< a < b || isnan(a) ? a : b
  // Arithmetic operands, bool result.
  Eq,
  Ne,
  Lt,
  Le,
  // Bool, int32 or int64.
  Not,
  And,
  Or,
  Xor,
  // Float32 or float64, as C's functions.
  Floor,
  Ceil,
  Round,  ///< ties to even
  Trunc,
  Sqrt,
  Exp,
  Exp2,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Erf,
  Erfc,
  Lgamma,
  Atan2,
  Hypot,

  // Reductions of one arithmetic strided view, read in row-major order as `Fold{attributes}`. NaN wins Max and Min.

  ReduceSum,
  ReduceProd,
  ReduceMax,
  ReduceMin,

  // The rest are never fused. Their operands are contiguous, at any offset, unless stated.

  /// Unspecified elements.
  Empty,
  /// (base, source, target): `base` with the strided view `target` of it replaced by `source`, which is a scalar or a
  /// strided view with the shape of `target`. `target` does not overlap itself. Any dtype.
  Update,
  /// (source, int64 starts): for each start, the `attributes[0]` elements of flat `source` from there on. Any dtype.
  Gather,
  /// (base, int64 starts, values): the reverse of `Gather`, into flat `base`, combined as `Combine{attributes[1]}`
  /// says, in an order that depends on `starts` alone; the last is assigned. Two runs are the same or disjoint. Any
  /// dtype for Assign, arithmetic otherwise.
  Scatter,
  /// (x): the inclusive running sum or product along the middle of `Fold{attributes}`. Arithmetic.
  ScanSum,
  ScanProd,
  /// (x [rows, n]) -> int64 [rows, n]: the stable order of each row, descending if `attributes[0]`. NaN is the largest.
  /// Arithmetic. Only the first `attributes[1]` of each row are read, so a back end may leave the rest unspecified.
  ArgSort,
  /// (sorted [rows, n], values [rows, m]) -> int64 [rows, m]: the lower bound, or the upper if `attributes[0]`. NaN is
  /// the largest. Arithmetic.
  SearchSorted,

  /// (a [batch..., m, k], b [batch..., k, n]) -> [batch..., m, n]. Batch strides are arbitrary; each matrix is
  /// row-major or column-major with any leading dimension. `attributes[0]` allows TF32. Arithmetic, or 16-bit floats,
  /// which accumulate in float32.
  Matmul,
  // Two-dimensional, NCHW, any floating dtype; the attributes are a `Window`. Weights are [out, in / groups, h, w].
  Conv,            ///< (input, weight)
  ConvInputGrad,   ///< (output gradient, weight) -> the input's shape
  ConvWeightGrad,  ///< (input, output gradient) -> the weight's shape
  // Float32 or float64, [planes, h, w]; the attributes are a `Window`, and the result's shape says how many there are.
  MaxPool,      ///< (x) -> maxima, and their int32 positions in the plane: the first maximum, or the last NaN
  MaxPoolGrad,  ///< (output gradient, positions) -> the input's shape
  SumPool,      ///< (x): padding counts as 0
  SumPoolGrad,  ///< (output gradient) -> the input's shape

  // Row-major matrices [batch, rows, columns] of float32, float64, complex64 or complex128; k = min(m, n). The last
  // result, where `info` is listed, is LAPACK's status as int32 [batch]. Input that is not finite never hangs.
  // An `Lu` with an attribute serves a determinant alone, and may factorise the transpose instead.

  Lu,               ///< (a [m, n]) -> L and U packed [m, n], int32 row swaps from 1 [k], info
  Cholesky,         ///< (a [n, n], lower half read) -> L with zeros above, info
  TriangularSolve,  ///< (a [n, n], b [n, r]) -> x with a x = b; attributes: upper, unit diagonal
  Qr,               ///< (a [m, n]) -> Q [m, q], R [q, n], where q is k or m
  Eigh,  ///< (a [n, n], lower half read) -> real ascending values [n], [vectors [n, n] if attributes[0]], info
  Eig,   ///< (a [n, n]) -> complex values [n], [complex unit vectors [n, n] if attributes[0]], info
  Svd,   ///< (a [m, n]) -> real values [k], [U [m, k or m], Vh [k or n, n] if attributes[0]], info

  // Unscaled Fourier transforms along the middle of `Fold{attributes}`, whose length n is that of the signal. Float32,
  // float64 and their complex dtypes.

  Fft,             ///< (complex x) -> complex; the exponent is positive if `attributes[3]`
  RealFft,         ///< (real x) -> the n / 2 + 1 complex terms of no negative frequency
  InverseRealFft,  ///< (those terms) -> real; the exponent is positive

  // Composites: each has a decomposition (`src/composites`), for where a back end does not support it. Operands are
  // strided views of any floating dtype; one in brackets may be absent, and is then a scalar. A real attribute is the
  // bits of a double.

  /// (query [..., heads, l, e], key [..., h, s, e], value [..., h, s, v], [a bool or additive mask]) -> [..., heads,
  /// l, v], where h divides `heads`. Attributes: the scale, the chance of dropout, whether it is causal, and whether
  /// the results have l before the heads. A second result, float32 [..., heads, l, 1], is the back end's own, for
  /// `AttentionGrad`.
  Attention,
  /// (those four, the gradient [..., heads, l, v], the two results) -> the gradients of query, key and value
  AttentionGrad,
  Softmax,     ///< (x), along the dimension `attributes[0]`
  LogSoftmax,  ///< the same
  /// (x, [weight], [bias]), over the dimensions from `attributes[1]` on. The first attribute is epsilon, and any later
  /// ones are the shape of the result. The weight and the bias broadcast. The float32 mean and inverse deviation of
  /// each row are further results.
  LayerNorm,
  RmsNorm,    ///< the same, without centring
  BatchNorm,  ///< the same, over all dimensions but the second; the variance is a fourth result
  /// (logits [n, c, ...], int64 classes [n, 1, ...], [the weights of the classes]) -> the loss. Attributes: the class
  /// that is ignored, a `Reduction`, and the share of smoothing.
  CrossEntropy,
  /// An LSTM of size s over t steps of b samples, from the last step to the first if `attributes[0]`. Its gates are
  /// input, forget, candidate and output. (the input's share of the gates [t, b, 4s], the hidden state's weight [4s,
  /// s], the initial hidden state and memory [2, b, s]) -> hidden states [t, b, s], the last memory [b, s], [a trace
  /// for `LstmGrad` [t, b, kLstmTraceRows, s]]
  Lstm,
  /// (the gradients of the hidden states and then of the last memory [t + 1, b, s], the weight, the trace) -> the
  /// gradients of the gates [t, b, 4s], of the initial hidden state [b, s] and of the initial memory [b, s]
  LstmGrad,
  /// (a, b), of any one dtype: the two joined along the dimension `attributes[0]`.
  Concat,
  /// (int8 codes [..., bytes]) -> the numbers [..., k] that they stand for, as `ir/quantized.hpp` describes them.
  /// `attributes[0]` is the bits of each.
  Dequantize,
  /// (x [..., k], int8 codes [n, bytes]) -> [..., n]: x times the transpose of those numbers. The same attribute.
  QuantizedLinear,
  /// (x [outer, length, inner], of any arithmetic dtype) -> int64: along the middle, the last position so far of the
  /// largest element, or unless `attributes[0]` of the smallest. NaN wins.
  ArgScan,
  /// (images [n, c, h, w], rows [n, p], columns [n, p]) -> [n, c, p]: bilinear samples at those points, which count in
  /// pixels. There are zeros beyond the edges.
  Sample,
  /// (x [outer, length, inner] of any dtype, int64 index [outer, count, inner]) -> what `index` names along the middle.
  GatherAlong,
  /// (those two, values [outer, count, inner]) -> `x` with the values combined into those places, as a `Scatter` does
  /// it. `attributes[0]` is the `Combine`.
  ScatterAlong,
  /// (contiguous bool flags) -> int64: the flat positions of those that are set. The result's size is their count.
  Nonzero,
  /// (x [outer, length, inner], int64 positions [taps, count], weights [taps, count]), all contiguous -> [outer, count,
  /// inner]: the slices at the positions times their weights, added in order, in the weights' dtype.
  Blend,
};

inline constexpr int64_t kLstmTraceRows = 6;

/// Primitives that are checked, planned and lowered alike. A switch over these has no default, so that the compiler
/// names each place that a new one needs.
enum class Family : std::uint8_t {
  Input,
  Result,
  Elementwise,
  Comparison,
  Reduction,
  Empty,
  Update,
  Gather,
  Scatter,
  Scan,
  Sort,
  Search,
  Matmul,
  Convolution,
  Pooling,
  Factorisation,
  Fourier,
  Composite,
};

/// The dtypes of the first operand.
enum class Domain : std::uint8_t {
  Any,
  Arithmetic,
  ArithmeticOrHalf,
  Bits,       ///< bool, int32 or int64
  WideFloat,  ///< float32 or float64
  Float,      ///< those, float16 or bfloat16
  Lapack,     ///< float32, float64, complex64 or complex128
  Own,        ///< as the primitive's comment says
};

/// The work for an element, beside that of the family's other members.
enum class Cost : std::uint8_t {
  Move,  ///< no arithmetic
  Cheap,
  Division,
  Function,   ///< a polynomial or a loop
  Iteration,  ///< until it converges
};

struct PrimitiveInfo {
  Prim prim;
  /// That of C's function, where the primitive is one.
  std::string_view name;
  /// Its number in the remote protocol, which is never changed or used again.
  int wire_id;
  Family family;
  std::size_t arity;
  Domain domain;
  Cost cost;
};

/// The `wire_id` of a primitive that no server accepts.
inline constexpr int kNeverSent = -1;

/// In the order of `Prim`, which means nothing else.
inline constexpr PrimitiveInfo kPrimitives[] = {
    {Prim::Input, "input", 0, Family::Input, 0, Domain::Any, Cost::Move},
    {Prim::Result, "result", 1, Family::Result, 0, Domain::Any, Cost::Move},
    {Prim::Copy, "copy", 2, Family::Elementwise, 1, Domain::Any, Cost::Move},
    {Prim::Cast, "cast", 3, Family::Elementwise, 1, Domain::Own, Cost::Move},
    {Prim::Iota, "iota", 4, Family::Elementwise, 0, Domain::Own, Cost::Move},
    {Prim::Random, "random", 5, Family::Elementwise, 2, Domain::Own, Cost::Function},
    {Prim::Select, "select", 6, Family::Elementwise, 3, Domain::Own, Cost::Move},
    {Prim::Check, "check", 7, Family::Elementwise, 2, Domain::Own, Cost::Move},
    {Prim::Real, "real", 8, Family::Elementwise, 1, Domain::Own, Cost::Move},
    {Prim::Imag, "imag", 9, Family::Elementwise, 1, Domain::Own, Cost::Move},
    {Prim::Complex, "complex", 10, Family::Elementwise, 2, Domain::Own, Cost::Move},
    {Prim::Neg, "neg", 11, Family::Elementwise, 1, Domain::Arithmetic, Cost::Cheap},
    {Prim::Abs, "abs", 12, Family::Elementwise, 1, Domain::Arithmetic, Cost::Cheap},
    {Prim::Add, "add", 13, Family::Elementwise, 2, Domain::Arithmetic, Cost::Cheap},
    {Prim::Sub, "sub", 14, Family::Elementwise, 2, Domain::Arithmetic, Cost::Cheap},
    {Prim::Mul, "mul", 15, Family::Elementwise, 2, Domain::Arithmetic, Cost::Cheap},
    {Prim::Div, "div", 16, Family::Elementwise, 2, Domain::Arithmetic, Cost::Division},
    {Prim::Rem, "rem", 17, Family::Elementwise, 2, Domain::Arithmetic, Cost::Function},
    {Prim::Pow, "pow", 18, Family::Elementwise, 2, Domain::Arithmetic, Cost::Function},
    {Prim::Max, "max", 19, Family::Elementwise, 2, Domain::Arithmetic, Cost::Cheap},
    {Prim::Min, "min", 20, Family::Elementwise, 2, Domain::Arithmetic, Cost::Cheap},
    {Prim::Eq, "eq", 21, Family::Comparison, 2, Domain::Arithmetic, Cost::Cheap},
    {Prim::Ne, "ne", 22, Family::Comparison, 2, Domain::Arithmetic, Cost::Cheap},
    {Prim::Lt, "lt", 23, Family::Comparison, 2, Domain::Arithmetic, Cost::Cheap},
    {Prim::Le, "le", 24, Family::Comparison, 2, Domain::Arithmetic, Cost::Cheap},
    {Prim::Not, "not", 25, Family::Elementwise, 1, Domain::Bits, Cost::Cheap},
    {Prim::And, "and", 26, Family::Elementwise, 2, Domain::Bits, Cost::Cheap},
    {Prim::Or, "or", 27, Family::Elementwise, 2, Domain::Bits, Cost::Cheap},
    {Prim::Xor, "xor", 28, Family::Elementwise, 2, Domain::Bits, Cost::Cheap},
    {Prim::Floor, "floor", 29, Family::Elementwise, 1, Domain::WideFloat, Cost::Cheap},
    {Prim::Ceil, "ceil", 30, Family::Elementwise, 1, Domain::WideFloat, Cost::Cheap},
    {Prim::Round, "round", 31, Family::Elementwise, 1, Domain::WideFloat, Cost::Cheap},
    {Prim::Trunc, "trunc", 32, Family::Elementwise, 1, Domain::WideFloat, Cost::Cheap},
    {Prim::Sqrt, "sqrt", 33, Family::Elementwise, 1, Domain::WideFloat, Cost::Division},
    {Prim::Exp, "exp", 34, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Exp2, "exp2", 35, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Expm1, "expm1", 36, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Log, "log", 37, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Log2, "log2", 38, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Log10, "log10", 39, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Log1p, "log1p", 40, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Sin, "sin", 41, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Cos, "cos", 42, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Tan, "tan", 43, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Asin, "asin", 44, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Acos, "acos", 45, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Atan, "atan", 46, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Sinh, "sinh", 47, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Cosh, "cosh", 48, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Tanh, "tanh", 49, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Erf, "erf", 50, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Erfc, "erfc", 83, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Lgamma, "lgamma", 84, Family::Elementwise, 1, Domain::WideFloat, Cost::Function},
    {Prim::Atan2, "atan2", 51, Family::Elementwise, 2, Domain::WideFloat, Cost::Function},
    {Prim::Hypot, "hypot", 52, Family::Elementwise, 2, Domain::WideFloat, Cost::Function},
    {Prim::ReduceSum, "reduce_sum", 53, Family::Reduction, 1, Domain::Arithmetic, Cost::Cheap},
    {Prim::ReduceProd, "reduce_prod", 54, Family::Reduction, 1, Domain::Arithmetic, Cost::Cheap},
    {Prim::ReduceMax, "reduce_max", 55, Family::Reduction, 1, Domain::Arithmetic, Cost::Cheap},
    {Prim::ReduceMin, "reduce_min", 56, Family::Reduction, 1, Domain::Arithmetic, Cost::Cheap},
    {Prim::Empty, "empty", 57, Family::Empty, 0, Domain::Any, Cost::Move},
    {Prim::Update, "update", 58, Family::Update, 3, Domain::Any, Cost::Move},
    {Prim::Gather, "gather", 59, Family::Gather, 2, Domain::Any, Cost::Move},
    {Prim::Scatter, "scatter", 60, Family::Scatter, 3, Domain::Any, Cost::Move},
    {Prim::ScanSum, "scan_sum", 61, Family::Scan, 1, Domain::Arithmetic, Cost::Cheap},
    {Prim::ScanProd, "scan_prod", 62, Family::Scan, 1, Domain::Arithmetic, Cost::Cheap},
    {Prim::ArgSort, "arg_sort", 63, Family::Sort, 1, Domain::Arithmetic, Cost::Cheap},
    {Prim::SearchSorted, "search_sorted", 64, Family::Search, 2, Domain::Arithmetic, Cost::Cheap},
    {Prim::Matmul, "matmul", 65, Family::Matmul, 2, Domain::ArithmeticOrHalf, Cost::Cheap},
    {Prim::Conv, "conv", 66, Family::Convolution, 2, Domain::Float, Cost::Cheap},
    {Prim::ConvInputGrad, "conv_input_grad", 67, Family::Convolution, 2, Domain::Float, Cost::Cheap},
    {Prim::ConvWeightGrad, "conv_weight_grad", 68, Family::Convolution, 2, Domain::Float, Cost::Cheap},
    {Prim::MaxPool, "max_pool", 69, Family::Pooling, 1, Domain::WideFloat, Cost::Cheap},
    {Prim::MaxPoolGrad, "max_pool_grad", 70, Family::Pooling, 2, Domain::WideFloat, Cost::Cheap},
    {Prim::SumPool, "sum_pool", 71, Family::Pooling, 1, Domain::WideFloat, Cost::Cheap},
    {Prim::SumPoolGrad, "sum_pool_grad", 72, Family::Pooling, 1, Domain::WideFloat, Cost::Cheap},
    {Prim::Lu, "lu", 73, Family::Factorisation, 1, Domain::Lapack, Cost::Cheap},
    {Prim::Cholesky, "cholesky", 74, Family::Factorisation, 1, Domain::Lapack, Cost::Cheap},
    {Prim::TriangularSolve, "triangular_solve", 75, Family::Factorisation, 2, Domain::Lapack, Cost::Cheap},
    {Prim::Qr, "qr", 76, Family::Factorisation, 1, Domain::Lapack, Cost::Cheap},
    {Prim::Eigh, "eigh", 77, Family::Factorisation, 1, Domain::Lapack, Cost::Iteration},
    {Prim::Eig, "eig", 78, Family::Factorisation, 1, Domain::Lapack, Cost::Iteration},
    {Prim::Svd, "svd", 79, Family::Factorisation, 1, Domain::Lapack, Cost::Iteration},
    {Prim::Fft, "fft", 80, Family::Fourier, 1, Domain::Lapack, Cost::Cheap},
    {Prim::RealFft, "real_fft", 81, Family::Fourier, 1, Domain::WideFloat, Cost::Cheap},
    {Prim::InverseRealFft, "inverse_real_fft", 82, Family::Fourier, 1, Domain::Lapack, Cost::Cheap},
    {Prim::Attention, "attention", kNeverSent, Family::Composite, 4, Domain::Float, Cost::Cheap},
    {Prim::AttentionGrad, "attention_grad", kNeverSent, Family::Composite, 7, Domain::Float, Cost::Cheap},
    {Prim::Softmax, "softmax", kNeverSent, Family::Composite, 1, Domain::Float, Cost::Cheap},
    {Prim::LogSoftmax, "log_softmax", kNeverSent, Family::Composite, 1, Domain::Float, Cost::Cheap},
    {Prim::LayerNorm, "layer_norm", kNeverSent, Family::Composite, 3, Domain::Float, Cost::Cheap},
    {Prim::RmsNorm, "rms_norm", kNeverSent, Family::Composite, 3, Domain::Float, Cost::Cheap},
    {Prim::BatchNorm, "batch_norm", kNeverSent, Family::Composite, 3, Domain::Float, Cost::Cheap},
    {Prim::CrossEntropy, "cross_entropy", kNeverSent, Family::Composite, 3, Domain::Float, Cost::Cheap},
    {Prim::Lstm, "lstm", kNeverSent, Family::Composite, 3, Domain::Float, Cost::Cheap},
    {Prim::LstmGrad, "lstm_grad", kNeverSent, Family::Composite, 3, Domain::Float, Cost::Cheap},
    {Prim::Concat, "concat", kNeverSent, Family::Composite, 2, Domain::Any, Cost::Move},
    {Prim::Dequantize, "dequantize", kNeverSent, Family::Composite, 1, Domain::Own, Cost::Cheap},
    {Prim::QuantizedLinear, "quantized_linear", kNeverSent, Family::Composite, 2, Domain::Float, Cost::Cheap},
    {Prim::ArgScan, "arg_scan", kNeverSent, Family::Composite, 1, Domain::Arithmetic, Cost::Cheap},
    {Prim::Sample, "sample", kNeverSent, Family::Composite, 3, Domain::WideFloat, Cost::Cheap},
    {Prim::GatherAlong, "gather_along", kNeverSent, Family::Composite, 2, Domain::Any, Cost::Move},
    {Prim::ScatterAlong, "scatter_along", kNeverSent, Family::Composite, 3, Domain::Any, Cost::Move},
    {Prim::Nonzero, "nonzero", kNeverSent, Family::Composite, 1, Domain::Any, Cost::Move},
    {Prim::Blend, "blend", kNeverSent, Family::Composite, 3, Domain::Any, Cost::Cheap},
};

static_assert(
    [] {
      for (std::size_t i = 0; i < std::size(kPrimitives); ++i) {
        if (kPrimitives[i].prim != static_cast<Prim>(i)) return false;
        for (std::size_t j = 0; j < i; ++j) {
          if (kPrimitives[i].wire_id == kPrimitives[j].wire_id && kPrimitives[i].wire_id != kNeverSent) return false;
        }
      }
      return true;
    }(),
    "a row is missing or out of order, or a wire id is used twice");

constexpr const PrimitiveInfo& info(Prim prim) { return kPrimitives[static_cast<int>(prim)]; }
constexpr std::string_view to_string(Prim prim) { return info(prim).name; }
constexpr Family family_of(Prim prim) { return info(prim).family; }

constexpr bool is_comparison(Prim prim) { return family_of(prim) == Family::Comparison; }
constexpr bool is_elementwise(Prim prim) { return family_of(prim) == Family::Elementwise || is_comparison(prim); }
constexpr bool is_reduction(Prim prim) { return family_of(prim) == Family::Reduction; }
constexpr bool is_fusible(Prim prim) { return is_elementwise(prim) || is_reduction(prim); }
constexpr bool is_factorisation(Prim prim) { return family_of(prim) == Family::Factorisation; }
constexpr bool is_composite(Prim prim) { return family_of(prim) == Family::Composite; }
/// Whether a back end is asked if it `supports` the primitive. Each has all the others.
constexpr bool is_optional(Prim prim) { return !is_fusible(prim) && info(prim).arity > 0 && prim != Prim::Update; }
/// Whether the result is operand 0 with some elements changed. The memory plan puts the two in one place where it can;
/// where their addresses differ, the back end copies the operand first.
constexpr bool modifies_base(Prim prim) { return prim == Prim::Update || prim == Prim::Scatter; }

/// Ends a switch over some of the primitives, so that another is never taken for one of them.
[[noreturn]] void fail_unhandled(Prim prim);

}  // namespace treadle::ir
