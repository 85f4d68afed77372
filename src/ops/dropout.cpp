#include "treadle/ops/dropout.hpp"

#include <cmath>

#include "ops/dropout.hpp"
#include "ops/support.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/random.hpp"

namespace treadle {
namespace {

bool is_idle(double p, bool training) {
  if (!(p >= 0 && p <= 1)) fail(ErrorKind::Value, "the probability `p` must be between 0 and 1, not {}", p);
  return !training || p == 0;
}

/// Draws once for each position in the first `drawn_dims` dimensions; the others share the draw.
Tensor draw_kept(const Tensor& input, int64_t drawn_dims, double p, const std::optional<Generator>& generator = {}) {
  if (is_integral(input.dtype())) require_floating(input);
  Shape draws = input.shape();
  std::fill(draws.begin() + drawn_dims, draws.end(), 1);
  return rand(draws, {.dtype = DType::Float32, .device = input.device()}, generator) >= p;
}

Tensor drop(const Tensor& input, int64_t drawn_dims, double p, bool training,
            const std::optional<Generator>& generator = {}) {
  if (is_idle(p, training)) return input;
  const Tensor kept = draw_kept(input, drawn_dims, p, generator);
  const auto scale_kept = [scale = p == 1 ? 0 : 1 / (1 - p)](const Tensor& x, const Tensor& kept) {
    const Tensor wide = widened(x);
    return wide * prim::select(kept, scale, 0, real_dtype(wide.dtype()));
  };
  Tensor result;
  {
    const NoGrad no_grad;
    result = scale_kept(input, kept).to(input.dtype());
  }
  return Derivative("MulBackward0", std::move(result)).wrt(input, scale_kept, kept);
}

}  // namespace

Tensor dropout_from(const std::optional<Generator>& generator, const Tensor& input, double p) {
  return drop(input, input.dim(), p, /*training=*/true, generator);
}

Tensor dropout(const Tensor& input, double p, bool training) {
  TREADLE_OP(input, p, training);
  return drop(input, input.dim(), p, training);
}

Tensor dropout1d(const Tensor& input, double p, bool training) {
  TREADLE_OP(input, p, training);
  if (input.dim() != 2 && input.dim() != 3) fail("`input` must be [N, C, L] or [C, L], not {}", input.shape());
  return drop(input, input.dim() - 1, p, training);
}

Tensor dropout2d(const Tensor& input, double p, bool training) {
  TREADLE_OP(input, p, training);
  if (input.dim() < 2) fail("`input` must be [N, C, ...], not {}", input.shape());
  return drop(input, 2, p, training);
}

namespace {

Tensor dropout3d(const Tensor& input, double p, bool training) {
  TREADLE_OP(input, p, training);
  if (input.dim() == 0) fail("`input` must be [N, C, D, H, W] or [C, D, H, W], not {}", input.shape());
  return drop(input, input.dim() == 5 ? 2 : 1, p, training);
}

/// Drops to the value at which selu saturates, and then restores a mean of 0 and a variance of 1.
Tensor drop_to_saturation(const Tensor& input, int64_t drawn_dims, double p, bool training) {
  constexpr double kSaturation = -1.7580993408473766;
  if (is_idle(p, training)) return input;
  if (drawn_dims > input.dim()) fail("`input` must be [N, C, ...], not {}", input.shape());
  const double scale = p == 1 ? 0 : 1 / std::sqrt((1 - p) * (1 + p * kSaturation * kSaturation));
  const Tensor dropped = where(draw_kept(input, drawn_dims, p), widened(input), kSaturation);
  return in_order_of({input}, ((dropped - p * kSaturation) * scale).to(input.dtype()));
}

Tensor alpha_dropout(const Tensor& input, double p, bool training) {
  return drop_to_saturation(input, input.dim(), p, training);
}

Tensor feature_alpha_dropout(const Tensor& input, double p, bool training) {
  return drop_to_saturation(input, 2, p, training);
}

/// Unlike the table's own in-place forms, this writes nothing where dropout is idle.
template <auto Dropout>
Tensor with_inplace(const Tensor& input, double p, bool training, bool inplace) {
  if (!inplace || !training || p == 0) return Dropout(input, p, training);
  return input.update_([p](const Tensor& x) { return Dropout(x, p, true); });
}

const table::Rows kRows{
    table::op<with_inplace<dropout>>("dropout(input, p=0.5, training=True, inplace=False)", kFunctional | kKeepsOrder,
                                     "Zeroes each element with probability p, and scales the rest by 1 / (1 - p)."),
    table::op<with_inplace<dropout1d>>("dropout1d(input, p=0.5, training=True, inplace=False)",
                                       kFunctional | kKeepsOrder, "Dropout of whole channels of [N, C, L] or [C, L]."),
    table::op<with_inplace<dropout2d>>("dropout2d(input, p=0.5, training=True, inplace=False)",
                                       kFunctional | kKeepsOrder, "Dropout of whole channels of [N, C, H, W]."),
    table::op<with_inplace<dropout3d>>("dropout3d(input, p=0.5, training=True, inplace=False)",
                                       kFunctional | kKeepsOrder,
                                       "Dropout of whole channels of [N, C, D, H, W] or [C, D, H, W]."),
    table::op<with_inplace<alpha_dropout>>("alpha_dropout(input, p=0.5, training=False, inplace=False)",
                                           kFunctional | kKeepsOrder,
                                           "Dropout that keeps the mean and variance after selu."),
    table::op<with_inplace<feature_alpha_dropout>>("feature_alpha_dropout(input, p=0.5, training=False, inplace=False)",
                                                   kFunctional | kKeepsOrder,
                                                   "alpha_dropout of whole channels of [N, C, ...]."),
};

}  // namespace
}  // namespace treadle
