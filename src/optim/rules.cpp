#include "optim/rules.hpp"

#include <cmath>
#include <initializer_list>
#include <utility>

#include "core/fail.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/pointwise.hpp"

// Two habits keep a step cheap. An old value is the first operand of the chain that replaces it, and is not read after
// that, so the new value takes over its buffer. A number that changes from step to step is only ever an operand of a
// plain product or sum, which record the same primitives whatever it is.

namespace treadle::optim {
namespace {

/// The gradient to descend along, with the penalty on the weights.
Tensor descent_gradient(const Tensor& parameter, const Tensor& gradient, bool maximize, double weight_decay) {
  Tensor oriented = maximize ? -gradient : gradient;
  if (weight_decay == 0) return oriented;
  return oriented + parameter * weight_decay;
}

/// Folds `sample` into an exponential moving average, which starts from zero.
void accumulate(Tensor& average, const Tensor& sample, double decay) {
  average = average.defined() ? average * decay + sample * (1 - decay) : sample * (1 - decay);
}

AdamOptions as_adam(const AdamWOptions& options) {
  return {options.lr,
          options.betas,
          options.eps,
          options.weight_decay,
          options.amsgrad,
          options.maximize,
          /*decoupled_weight_decay=*/true};
}

void require_not_negative(std::initializer_list<std::pair<const char*, double>> options) {
  for (const auto& [name, value] : options) {
    if (!(value >= 0)) fail(ErrorKind::Value, "`{}` must be 0 or more, but is {}", name, value);
  }
}

}  // namespace

Tensor advance(const SGDOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  Tensor g = descent_gradient(parameter, gradient, options.maximize, options.weight_decay);
  if (options.momentum != 0) {
    Tensor& velocity = state.buffers[0];
    if (velocity.defined()) {
      velocity = velocity * options.momentum + (options.dampening == 0 ? g : g * (1 - options.dampening));
    } else {
      velocity = clone(g);
    }
    g = options.nesterov ? g + velocity * options.momentum : velocity;
  }
  return parameter - g * options.lr;
}

Tensor advance(const AdamOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  auto& [mean, mean_square, peak_square] = state.buffers;
  const auto [beta1, beta2] = options.betas;
  const bool shrinks = options.decoupled_weight_decay && options.weight_decay != 0;
  const Tensor g = descent_gradient(parameter, gradient, options.maximize, shrinks ? 0 : options.weight_decay);
  accumulate(mean, g, beta1);
  accumulate(mean_square, g * g, beta2);
  if (options.amsgrad) peak_square = peak_square.defined() ? maximum(peak_square, mean_square) : clone(mean_square);

  // The averages start from zero, and so fall short by these factors. Both are folded into scalars.
  const double mean_bias = 1 - std::pow(beta1, state.step);
  const double spread_bias = std::sqrt(1 - std::pow(beta2, state.step));
  const Tensor spread = sqrt(options.amsgrad ? peak_square : mean_square) + options.eps * spread_bias;
  const Tensor move = mean * (options.lr * spread_bias / mean_bias) / spread;
  return (shrinks ? parameter * (1 - options.lr * options.weight_decay) : parameter) - move;
}

Tensor advance(const AdamWOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  return advance(as_adam(options), parameter, gradient, state);
}

Tensor advance(const RMSpropOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  auto& [mean_square, velocity, mean] = state.buffers;
  const Tensor g = descent_gradient(parameter, gradient, options.maximize, options.weight_decay);
  accumulate(mean_square, g * g, options.alpha);
  if (options.centered) accumulate(mean, g, options.alpha);
  Tensor move = g / (sqrt(options.centered ? mean_square - mean * mean : mean_square) + options.eps);
  if (options.momentum > 0) {
    velocity = velocity.defined() ? velocity * options.momentum + move : move;
    move = velocity;
  }
  return parameter - move * options.lr;
}

Tensor advance(const AdagradOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  Tensor& total_square = state.buffers[0];
  const Tensor g = descent_gradient(parameter, gradient, options.maximize, options.weight_decay);
  total_square = total_square.defined() ? total_square + g * g : g * g + options.initial_accumulator_value;
  const double lr = options.lr / (1 + static_cast<double>(state.step - 1) * options.lr_decay);
  return parameter - g * lr / (sqrt(total_square) + options.eps);
}

Tensor advance(const AdadeltaOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  Tensor& mean_square = state.buffers[0];
  Tensor& mean_square_move = state.buffers[1];
  const Tensor g = descent_gradient(parameter, gradient, options.maximize, options.weight_decay);
  accumulate(mean_square, g * g, options.rho);
  if (!mean_square_move.defined()) mean_square_move = zeros_like(g);
  const Tensor move = sqrt(mean_square_move + options.eps) / sqrt(mean_square + options.eps) * g;
  accumulate(mean_square_move, move * move, options.rho);
  return parameter - move * options.lr;
}

void check_ranges(const SGDOptions& options) {
  require_not_negative({{"lr", options.lr}, {"momentum", options.momentum}, {"weight_decay", options.weight_decay}});
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail(ErrorKind::Value, "`nesterov` needs a momentum and no dampening, but `momentum` is {} and `dampening` is {}",
         options.momentum, options.dampening);
  }
}

void check_ranges(const AdamOptions& options) {
  require_not_negative({{"lr", options.lr}, {"eps", options.eps}, {"weight_decay", options.weight_decay}});
  for (const double beta : options.betas) {
    if (!(beta >= 0 && beta < 1)) fail(ErrorKind::Value, "`betas` must be in [0, 1), but one is {}", beta);
  }
}

void check_ranges(const AdamWOptions& options) { check_ranges(as_adam(options)); }

void check_ranges(const RMSpropOptions& options) {
  require_not_negative({{"lr", options.lr},
                        {"alpha", options.alpha},
                        {"eps", options.eps},
                        {"weight_decay", options.weight_decay},
                        {"momentum", options.momentum}});
}

void check_ranges(const AdagradOptions& options) {
  require_not_negative({{"lr", options.lr},
                        {"lr_decay", options.lr_decay},
                        {"weight_decay", options.weight_decay},
                        {"initial_accumulator_value", options.initial_accumulator_value},
                        {"eps", options.eps}});
}

void check_ranges(const AdadeltaOptions& options) {
  require_not_negative({{"lr", options.lr}, {"eps", options.eps}, {"weight_decay", options.weight_decay}});
  if (!(options.rho >= 0 && options.rho <= 1)) {
    fail(ErrorKind::Value, "`rho` must be in [0, 1], but is {}", options.rho);
  }
}

void check_ranges(const LBFGSOptions& options) {
  require_not_negative({{"lr", options.lr}});
  if (options.history_size < 1) {
    fail(ErrorKind::Value, "`history_size` must be 1 or more, but is {}", options.history_size);
  }
}

}  // namespace treadle::optim
