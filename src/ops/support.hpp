#pragma once

#include "core/element.hpp"
#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "door/door.hpp"
#include "tensor/derivative.hpp"
#include "tensor/primitives.hpp"
#include "tensor/tracing.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/reduction.hpp"
#include "treadle/ops/view.hpp"

// What every file of ops includes.

namespace treadle {

using ir::Prim;

/// `dtype` if it is floating or complex, or else the default dtype.
inline DType floating_dtype(DType dtype) { return is_integral(dtype) ? default_dtype() : dtype; }

/// A 16-bit float as float32, and any other tensor as it is. A composite op widens first and rounds once at its end.
inline Tensor widened(const Tensor& x) { return is_half(x.dtype()) ? x.to(DType::Float32) : x; }

/// Fails unless `x` is a real floating tensor. `name` is the parameter's.
void require_floating(const Tensor& x, std::string_view name = "input");
/// Fails unless the two have one dtype; an undefined `b` passes.
void require_same_dtype(const Tensor& a, std::string_view a_name, const Tensor& b, std::string_view b_name);

/// `wide` in `dtype`. Unlike `to`, it leaves no second handle behind, which would keep `named` from renaming it.
inline Tensor rounded(Tensor wide, DType dtype) {
  if (wide.dtype() != dtype) return wide.to(dtype);
  return wide;
}

/// 0, 1, ... `like.size(dim)` - 1 along `dim`, with size 1 in the other dimensions, on the device of `like`.
Tensor positions_along(const Tensor& like, int64_t dim, DType dtype = DType::Int64);

/// Applies a real linear op to both parts of a complex tensor.
template <class Op>
Tensor on_parts(const Tensor& z, const Op& op) {
  return complex(op(real(z)), op(imag(z)));
}

}  // namespace treadle
