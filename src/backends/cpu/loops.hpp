#pragma once

#include <cstddef>

#include "ir/primitive.hpp"
#include "treadle/dtype.hpp"

// The precompiled vector loops that fused kernels are made of. Each lookup picks the processor's best instruction set.

namespace treadle::cpu {

/// out[i] = f(a[i], b[i], c[i]) for i < count. `out` may be an operand of the same item size. An element's result never
/// depends on its place in the loop.
using MapLoop = void (*)(void* out, const void* a, const void* b, const void* c, int64_t count);

/// Bit i is set if operand i is a single element that stands for all.
using UniformMask = unsigned;

/// Arithmetic, comparisons and logic. Null if `prim` is none of those, or has no loop for `uniform`.
MapLoop arithmetic_loop(ir::Prim prim, DType operands, UniformMask uniform);
/// The functions of analysis, and rounding; null for any other primitive.
MapLoop math_loop(ir::Prim prim, DType dtype);
MapLoop cast_loop(DType to, DType from);
/// Copy, Select, a Gather from the table `a`, and the parts of complex numbers. Null if there is no loop for `uniform`.
MapLoop movement_loop(ir::Prim prim, DType result, UniformMask uniform);
/// Iota and Random. Their `c` points to the int64 position of the first element.
MapLoop sequence_loop(ir::Prim prim, DType dtype);

/// Reduces [outer, length, inner] to [outer, inner], in an order that depends on `length` and `inner` alone. With
/// `resume`, it goes on row by row from the values in `out`.
using ReduceLoop = void (*)(void* out, const void* in, const ir::Fold& fold, bool resume);
ReduceLoop reduce_loop(ir::Prim prim, DType dtype);

/// Whether every number is from `low` to `high`. It may say no where those two are 2^63 or more apart.
bool are_within(const int64_t* numbers, int64_t count, int64_t low, int64_t high);

/// The distances in elements between rows, and between the elements of a row.
struct Pitch {
  int64_t row = 0;
  int64_t column = 1;
};

/// A transposing copy is fastest with a multiple of this many rows.
inline constexpr int64_t kTransposedRows = 16;

using CopyLoop = void (*)(void* to, Pitch to_pitch, const void* from, Pitch from_pitch, int64_t rows, int64_t columns);
CopyLoop copy_loop(std::size_t itemsize);

}  // namespace treadle::cpu
