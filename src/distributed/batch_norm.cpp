#include <algorithm>

#include "core/fail.hpp"
#include "distributed/group.hpp"
#include "engine/op_call.hpp"
#include "treadle/autograd.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/reduction.hpp"
#include "treadle/ops/view.hpp"

namespace treadle::distributed {
namespace {

/// Every rank's loss depends on the sum, so the gradient of a rank's term is a sum too.
Tensor sum_over_ranks(const Tensor& term, const Group& group) {
  const Tensor total = reduced(term.detach(), ReduceOp::Sum, group, "a batch norm's statistics");
  const auto backward = [group](const Tensors& gradients, const Tensors& /*saved*/) {
    return Tensors{sum_over_ranks(gradients[0], group)};
  };
  return autograd::with_derivative("AllReduceBackward0", {term}, {total}, {}, backward)[0];
}

void follow(const Tensor& average, const Tensor& latest, double momentum) {
  if (average.defined()) average.copy_(average * (1 - momentum) + latest.detach() * momentum);
}

}  // namespace

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, double momentum, double eps, const Group& group) {
  const OpCall call("sync_batch_norm");
  if (input.dim() < 2 || !is_floating(input.dtype()))
    fail(ErrorKind::Value, "`input` must be floating and [batch, channels, ...], not {} {}", input.dtype(),
         input.shape());
  const int64_t channels = input.size(1);
  for (const Tensor& each : {running_mean, running_var, weight, bias}) {
    if (each.defined() && each.numel() != channels) fail("`input` has {} channels, not {}", channels, each.numel());
  }
  const Tensor x = is_half(input.dtype()) ? input.to(DType::Float32) : input;
  Dims others{0};
  for (int64_t dim = 2; dim < x.dim(); ++dim) others.push_back(dim);
  Shape along_channels(x.dim() - 1, 1);
  along_channels[0] = channels;
  const auto spread = [&](const Tensor& numbers) { return reshape(numbers.to(x.dtype()), along_channels); };

  // A rank may have no samples. Squares are taken about its own mean, and moved to 0 in 64 bits.
  const int64_t own_count = x.numel() / std::max<int64_t>(channels, 1);
  const Tensor own_mean = sum(x, others) / std::max<int64_t>(own_count, 1);
  const Tensor own_squares = sum(square(x - spread(own_mean)), others).to(DType::Float64);
  const Tensor wide_mean = own_mean.to(DType::Float64);
  const Tensors totals = unbind(sum_over_ranks(
      stack({full_like(wide_mean, own_count), wide_mean * own_count, own_squares + square(wide_mean) * own_count}),
      group));
  const Tensor count = totals[0].detach();
  const Tensor mean = totals[1] / count;
  const Tensor variance = maximum(totals[2] / count - square(mean), 0);
  {
    const NoGrad no_grad;
    follow(running_mean, mean, momentum);
    follow(running_var, variance * count / maximum(count - 1, 1), momentum);
  }
  const Tensor scale = weight.defined() ? rsqrt(variance + eps) * weight : rsqrt(variance + eps);
  const Tensor scaled = (x - spread(mean)) * spread(scale);
  return (bias.defined() ? scaled + spread(bias) : scaled).to(input.dtype());
}

}  // namespace treadle::distributed
