#include "ops/support.hpp"

namespace treadle {
namespace {

/// Numbers count for less than tensors of no dimensions, and those for less than other tensors.
int weight_of(const Operand& x) {
  if (!x.is_tensor()) return 0;
  return x.tensor().dim() == 0 ? 1 : 2;
}

}  // namespace

DType result_type(const Operand& a, const Operand& b) {
  const DType first = a.dtype();
  const DType second = b.dtype();
  if (first == second) return first;
  if (weight_of(a) == weight_of(b)) return promote_types(first, second);
  const auto [major, minor] = weight_of(a) > weight_of(b) ? std::pair(first, second) : std::pair(second, first);
  if (kind_of(minor) <= kind_of(major)) return major;
  return is_floating(major) ? complex_dtype(major) : minor;
}

void require_floating(const Tensor& x, std::string_view name) {
  if (!is_floating(x.dtype()))
    fail(ErrorKind::NotImplemented, "`{}` must have a floating dtype, not {}", name, x.dtype());
}

void require_same_dtype(const Tensor& a, std::string_view a_name, const Tensor& b, std::string_view b_name) {
  if (b.defined() && a.dtype() != b.dtype()) {
    fail("`{}` is {} but `{}` is {}; they must have the same dtype", a_name, a.dtype(), b_name, b.dtype());
  }
}

Tensor positions_along(const Tensor& like, int64_t dim, DType dtype) {
  Shape shape(like.shape().size(), 1);
  if (!shape.empty()) shape[wrap_dim(dim, like.dim())] = like.size(dim);
  return prim::cast(prim::iota(shape, dtype == DType::Int32 ? dtype : DType::Int64, like.device()), dtype);
}

namespace {
const table::Rows kRows{
    table::op<result_type>("(tensor, other)", kFunction, "The dtype of tensor + other."),
    table::op<promote_types>("(type1, type2)", kFunction, "The smallest dtype that holds both."),
};
}  // namespace

}  // namespace treadle
