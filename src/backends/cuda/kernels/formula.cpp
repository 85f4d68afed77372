#include "backends/cuda/kernels/formula.hpp"

#include "backends/cuda/kernels/kernel.hpp"
#include "core/fail.hpp"

namespace treadle::cuda {

using ir::Prim;

std::string formula(Prim prim, DType from, DType to) {
  const std::string type(type_name(to));
  const bool is_float = is_floating(to);
  const auto c_function = [&](std::string_view name, std::string_view operands) {
    return fmt::format("{}{}({})", name, to == DType::Float32 ? "f" : "", operands);
  };
  switch (prim) {
    case Prim::Copy: return "{0}";
    case Prim::Cast:
      // A GPU saturates a float that it converts to a narrow integer, where PyTorch wraps.
      return type + (is_floating(from) && to > DType::Bool && to < DType::Int32 ? "(i64({0}))" : "({0})");
    case Prim::Iota: return type + "({3})";
    case Prim::Random: return type + "(threefry({0}, u64({1}) + {3}))";
    case Prim::Select: return "{0} ? {1} : {2}";
    case Prim::Gather: return "{4} ? {0}[{1}] : " + type + "()";
    case Prim::Check: return "checked({0}, {1}, {4}, fault, {5})";
    case Prim::Real: return "{0}.re";
    case Prim::Imag: return "{0}.im";
    case Prim::Complex: return type + "{{{0}, {1}}}";
    case Prim::Neg: return "negate({0})";
    case Prim::Abs: return is_float ? c_function("fabs", "{0}") : "{0} < 0 ? negate({0}) : {0}";
    case Prim::Add: return "add({0}, {1})";
    case Prim::Sub: return "subtract({0}, {1})";
    case Prim::Mul: return "multiply({0}, {1})";
    case Prim::Div: return is_float ? "{0} / {1}" : "integer_quotient({0}, {1})";
    case Prim::Rem: return is_float ? c_function("fmod", "{0}, {1}") : "integer_remainder({0}, {1})";
    case Prim::Pow: return is_float ? c_function("pow", "{0}, {1}") : "integer_power({0}, {1})";
    case Prim::Max: return "larger({0}, {1})";
    case Prim::Min: return "smaller({0}, {1})";
    case Prim::Eq: return "{0} == {1}";
    case Prim::Ne: return "{0} != {1}";
    case Prim::Lt: return "{0} < {1}";
    case Prim::Le: return "{0} <= {1}";
    case Prim::Not: return to == DType::Bool ? "!{0}" : "~{0}";
    case Prim::And: return "{0} & {1}";
    case Prim::Or: return "{0} | {1}";
    case Prim::Xor: return "{0} ^ {1}";
    case Prim::Round: return c_function("rint", "{0}");
    // The rest have the names of C's functions.
    default: return c_function(to_string(prim), ir::info(prim).arity == 2 ? "{0}, {1}" : "{0}");
  }
}

std::string combiner(Prim prim, DType dtype) {
  std::string_view name = "Sum";
  if (prim == Prim::ReduceProd || prim == Prim::ScanProd) name = "Product";
  if (prim == Prim::ReduceMax) name = "Maximum";
  if (prim == Prim::ReduceMin) name = "Minimum";
  return fmt::format("{}<{}>", name, type_name(dtype));
}

}  // namespace treadle::cuda
