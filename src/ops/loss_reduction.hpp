#pragma once

#include <string_view>

#include "ops/support.hpp"

// How the losses of single elements become the result of a loss function.

namespace treadle {

enum class Reduction : std::uint8_t { None, Mean, Sum };

inline Reduction parse_reduction(std::string_view name) {
  if (name == "mean") return Reduction::Mean;
  if (name == "sum") return Reduction::Sum;
  if (name != "none") fail(ErrorKind::Value, "`reduction` must be 'mean', 'sum' or 'none', not '{}'", name);
  return Reduction::None;
}

/// Reduces wide `losses`, and rounds to `dtype`.
inline Tensor reduce_losses(Tensor losses, Reduction reduction, DType dtype) {
  if (reduction != Reduction::None) losses = reduction == Reduction::Mean ? mean(losses) : sum(losses);
  return rounded(std::move(losses), dtype);
}

using Flag = std::optional<bool>;

/// Older programs choose the reduction with two flags, which win if either is given.
inline std::string_view chosen_reduction(Flag size_average, Flag reduce, std::string_view reduction) {
  if (!size_average && !reduce) return reduction;
  if (!reduce.value_or(true)) return "none";
  return size_average.value_or(true) ? "mean" : "sum";
}

}  // namespace treadle
