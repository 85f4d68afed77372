#include <cmath>

#include "ops/support.hpp"
#include "optim/update.hpp"
#include "tensor/sparse_gradient.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/statistics.hpp"
#include "treadle/optim.hpp"

// What is done to gradients between the backward pass and the step.

namespace treadle::optim {
namespace {

Tensors gradients_of(const Tensors& parameters) {
  Tensors gradients;
  for (const Tensor& parameter : parameters) {
    if (Tensor gradient = parameter.grad(); gradient.defined()) gradients.push_back(std::move(gradient));
  }
  return gradients;
}

/// The norm of all the elements together, on the device of the first tensor.
Tensor joint_norm(const Tensors& tensors, double order) {
  const Device device = tensors.front().device();
  if (order != 2) {
    Tensors norms;
    for (const Tensor& x : tensors) norms.push_back(linalg::vector_norm(x, order).to(device));
    return linalg::vector_norm(stack(norms), order);
  }
  // A running sum fuses, where `stack` would write each norm with a kernel of its own.
  Tensor total;
  DType dtype = tensors.front().dtype();
  for (const Tensor& x : tensors) {
    const Tensor part = sum(square(is_complex(x.dtype()) ? abs(x) : widened(x))).to(device);
    total = total.defined() ? total + part : part;
    dtype = promote_types(dtype, x.dtype());
  }
  return sqrt(total).to(real_dtype(dtype));
}

}  // namespace

void zero_grad(const Tensor& parameter, bool set_to_none) {
  if (set_to_none || tape::sparse_gradient_of(parameter)) return parameter.set_grad({});
  const Tensor gradient = parameter.grad();
  if (!gradient.defined()) return;
  // A gradient from `create_graph` leaves its graph behind.
  if (gradient.requires_grad()) parameter.set_grad(gradient.detach());
  parameter.grad().zero_();
}

Tensor get_total_norm(const Tensors& tensors, double norm_type, bool error_if_nonfinite) {
  const OpCall call("get_total_norm");
  const NoGrad no_grad;
  if (tensors.empty()) return zeros({});
  Tensor total = joint_norm(tensors, norm_type);
  if (error_if_nonfinite && !std::isfinite(total.item<double>())) {
    fail("the gradients' norm of order {} is {}, which is non-finite, so they cannot be clipped", norm_type,
         total.item());
  }
  return total;
}

void clip_grads_with_norm_(const Tensors& parameters, double max_norm, const Tensor& total_norm) {
  const OpCall call("clip_grads_with_norm_");
  const NoGrad no_grad;
  const Tensor factor = minimum(max_norm / (widened(total_norm) + 1e-6), 1.0);
  for (const Tensor& gradient : gradients_of(parameters)) gradient *= factor.to(gradient.device());
}

Tensor clip_grad_norm_(const Tensors& parameters, double max_norm, double norm_type, bool error_if_nonfinite) {
  const OpCall call("clip_grad_norm_");
  Tensor total = get_total_norm(gradients_of(parameters), norm_type, error_if_nonfinite);
  clip_grads_with_norm_(parameters, max_norm, total);
  return total;
}

void clip_grad_value_(const Tensors& parameters, double clip_value) {
  const OpCall call("clip_grad_value_");
  const NoGrad no_grad;
  for (const Tensor& gradient : gradients_of(parameters)) {
    gradient.update_([&](const Tensor& x) { return clamp(x, -clip_value, clip_value); });
  }
}

Tensor unscale_grad_(const Tensors& parameters, double scale) {
  const OpCall call("unscale_");
  const NoGrad no_grad;
  const Tensors gradients = gradients_of(parameters);
  for (const Tensor& gradient : gradients) {
    if (gradient.dtype() == DType::Float16) {
      fail(ErrorKind::Value, "float16 gradients would underflow once unscaled; keep the parameters in float32");
    }
  }
  Tensor finite = ones({}, {.dtype = DType::Bool, .device = gradients.empty() ? kCpu : gradients.front().device()});
  for (const Tensor& gradient : gradients) {
    gradient *= 1 / scale;
    finite = finite & all(isfinite(gradient)).to(finite.device());
  }
  return finite;
}

namespace {

const table::Rows kRows{
    table::op<clip_grad_norm_>("(parameters, max_norm, norm_type, error_if_nonfinite)", kPrivate,
                               "Scales the gradients so that their joint norm is at most max_norm."),
    table::op<get_total_norm>("(tensors, norm_type, error_if_nonfinite)", kPrivate, "The norm of all the elements."),
    table::op<clip_grads_with_norm_>("(parameters, max_norm, total_norm)", kPrivate,
                                     "Scales the gradients by at most max_norm / total_norm."),
    table::op<clip_grad_value_>("(parameters, clip_value)", kPrivate, "Clamps the gradients."),
    table::op<unscale_grad_>("(parameters, scale)", kPrivate,
                             "Divides the gradients by scale, and returns whether all are finite."),
};

}  // namespace
}  // namespace treadle::optim
