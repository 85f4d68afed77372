#pragma once

#include <cstdint>
#include <string_view>

#include "treadle/shape.hpp"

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
  Take,
  /// (base, int64 starts, values): the reverse of `Take`, into flat `base`, combined as `Combine{attributes[1]}` says,
  /// in the order of `starts`. Two runs are the same or disjoint. Any dtype for Assign, arithmetic otherwise.
  Put,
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

  // Float32, and only for the CPU: on other devices the op is composed. An LSTM of size s over t steps of b samples,
  // from the last step to the first if `attributes[0]`. Its gates are input, forget, candidate and output.

  /// (the input's share of the gates [t, b, 4s], the hidden state's weight [4s, s], the initial hidden state and memory
  /// [2, b, s]) -> hidden states [t, b, s], the last memory [b, s], [a trace for `LstmGrad` [t, b, kLstmTraceRows, s]]
  Lstm,
  /// (the gradients of the hidden states and then of the last memory [t + 1, b, s], the weight, the trace) -> the
  /// gradients of the gates [t, b, 4s], of the initial hidden state [b, s] and of the initial memory [b, s]
  LstmGrad,
};

inline constexpr int64_t kLstmTraceRows = 6;

constexpr bool is_elementwise(Prim prim) { return prim >= Prim::Copy && prim <= Prim::Hypot; }
constexpr bool is_comparison(Prim prim) { return prim >= Prim::Eq && prim <= Prim::Le; }
constexpr bool is_reduction(Prim prim) { return prim >= Prim::ReduceSum && prim <= Prim::ReduceMin; }
constexpr bool is_fusible(Prim prim) { return is_elementwise(prim) || is_reduction(prim); }
constexpr bool is_factorisation(Prim prim) { return prim >= Prim::Lu && prim <= Prim::Svd; }
/// Whether the result is operand 0 with some elements changed. The memory plan puts the two in one place where it can;
/// where their addresses differ, the back end copies the operand first.
constexpr bool modifies_base(Prim prim) { return prim == Prim::Update || prim == Prim::Put; }

std::string_view to_string(Prim prim);

/// Integers that are part of a node's identity, as sizes are.
using Attributes = Shape;

/// An array seen as [outer, length, inner], for work along its middle dimension.
struct Fold {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  static Fold from(const Attributes& a) { return {a[0], a[1], a[2]}; }
  Attributes attributes() const { return {outer, length, inner}; }
};

enum class Combine : std::uint8_t { Assign, Add };

/// The geometry of a convolution or a pooling: heights first, then widths.
struct Window {
  int64_t size[2] = {1, 1};
  int64_t stride[2] = {1, 1};
  int64_t padding[2] = {0, 0};
  int64_t dilation[2] = {1, 1};
  int64_t groups = 1;
  bool allow_tf32 = false;

  static Window from(const Attributes& a) {
    return {{a[0], a[1]}, {a[2], a[3]}, {a[4], a[5]}, {a[6], a[7]}, a[8], a[9] != 0};
  }
  Attributes attributes() const {
    return {size[0],    size[1],     stride[0],   stride[1], padding[0],
            padding[1], dilation[0], dilation[1], groups,    static_cast<int64_t>(allow_tf32)};
  }
};

}  // namespace treadle::ir
