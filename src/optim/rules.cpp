#include "optim/rules.hpp"

#include <cmath>
#include <initializer_list>
#include <utility>

#include "core/element.hpp"
#include "core/fail.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/reduction.hpp"
#include "treadle/ops/statistics.hpp"
#include "treadle/ops/view.hpp"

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

/// The options that Adam and its kin share.
template <class Options>
void check_adam_ranges(const Options& options) {
  require_not_negative({{"lr", options.lr}, {"eps", options.eps}, {"weight_decay", options.weight_decay}});
  for (const double beta : options.betas) {
    if (!(beta >= 0 && beta < 1)) fail(ErrorKind::Value, "`betas` must be in [0, 1), but one is {}", beta);
  }
}

/// Updates the averages of the gradient and of its square, which are the first two buffers. Returns that gradient.
template <class Options>
Tensor track_moments(const Options& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  const double penalty = options.decoupled_weight_decay ? 0 : options.weight_decay;
  Tensor g = descent_gradient(parameter, gradient, options.maximize, penalty);
  accumulate(state.buffers[0], g, options.betas[0]);
  accumulate(state.buffers[1], g * g, options.betas[1]);
  return g;
}

template <class Options>
Tensor shrunk(const Options& options, const Tensor& parameter) {
  const bool shrinks = options.decoupled_weight_decay && options.weight_decay != 0;
  return shrinks ? parameter * (1 - options.lr * options.weight_decay) : parameter;
}

Tensor root_mean_square(const Tensor& x) { return sqrt(mean(x * x)); }

/// Moves the singular values towards 1, by Newton and Schulz's iteration. It is coarse, and so bfloat16 serves.
Tensor orthogonalised(const Tensor& matrix, const MuonOptions& options) {
  if (matrix.size(0) > matrix.size(1)) return t(orthogonalised(t(matrix), options));
  const auto [a, b, c] = options.ns_coefficients;
  const auto coarse = [](const Tensor& x) { return x.to(DType::BFloat16).to(DType::Float32); };
  Tensor x = coarse(matrix);
  x = coarse(x / maximum(coarse(norm(x)), options.eps));
  for (int64_t step = 0; step < options.ns_steps; ++step) {
    const Tensor gram = coarse(mm(x, t(x)));
    x = coarse(addmm(x, coarse(addmm(gram, gram, gram, b, c)), x, a));
  }
  return x.to(matrix.dtype());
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
  track_moments(options, parameter, gradient, state);
  if (options.amsgrad) peak_square = peak_square.defined() ? maximum(peak_square, mean_square) : clone(mean_square);

  // The averages start from zero, and so fall short by these factors. Both are folded into scalars.
  const double mean_bias = 1 - std::pow(beta1, state.step);
  const double spread_bias = std::sqrt(1 - std::pow(beta2, state.step));
  const Tensor spread = sqrt(options.amsgrad ? peak_square : mean_square) + options.eps * spread_bias;
  const Tensor move = mean * (options.lr * spread_bias / mean_bias) / spread;
  return shrunk(options, parameter) - move;
}

Tensor advance(const AdamWOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  return advance(as_adam(options), parameter, gradient, state);
}

Tensor advance(const SparseAdamOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  // Its epsilon is added before the bias is corrected.
  const double eps = options.eps / std::sqrt(1 - std::pow(options.betas[1], state.step));
  const AdamOptions adam{.lr = options.lr, .betas = options.betas, .eps = eps, .maximize = options.maximize};
  return advance(adam, parameter, gradient, state);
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

Tensor advance(const AdamaxOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  Tensor& mean = state.buffers[0];
  Tensor& peak = state.buffers[1];
  const Tensor g = descent_gradient(parameter, gradient, options.maximize, options.weight_decay);
  accumulate(mean, g, options.betas[0]);
  const Tensor size = abs(g) + options.eps;
  peak = peak.defined() ? maximum(peak * options.betas[1], size) : size;
  return parameter - mean * (options.lr / (1 - std::pow(options.betas[0], state.step))) / peak;
}

Tensor advance(const NAdamOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  const Tensor g = track_moments(options, parameter, gradient, state);
  const auto momentum_at = [&](int64_t step) {
    return options.betas[0] * (1 - 0.5 * std::pow(0.96, static_cast<double>(step) * options.momentum_decay));
  };
  const double now = momentum_at(state.step);
  const double next = momentum_at(state.step + 1);
  state.numbers[0] = (state.step == 1 ? 1 : state.numbers[0]) * static_cast<float>(now);
  const double product = state.numbers[0];
  const Tensor ahead =
      g * (options.lr * (1 - now) / (1 - product)) + state.buffers[0] * (options.lr * next / (1 - product * next));
  const Tensor spread = sqrt(state.buffers[1] * (1 / (1 - std::pow(options.betas[1], state.step)))) + options.eps;
  return shrunk(options, parameter) - ahead / spread;
}

Tensor advance(const RAdamOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  track_moments(options, parameter, gradient, state);
  const auto [beta1, beta2] = options.betas;
  const double rate = options.lr / (1 - std::pow(beta1, state.step));
  const double square_bias = 1 - std::pow(beta2, state.step);
  // How many gradients the average of squares stands for: in the end, and now. Too few give it no finite variance.
  const double limit = 2 / (1 - beta2) - 1;
  const double length = limit - 2 * static_cast<double>(state.step) * (1 - square_bias) / square_bias;
  const bool adapts = length > 5;
  const double trust = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length);
  const Tensor spread = sqrt(state.buffers[1]) * (adapts ? 1.0 : 0.0) + (adapts ? options.eps : 1.0);
  const Tensor move = state.buffers[0] * (adapts ? rate * std::sqrt(trust * square_bias) : rate) / spread;
  return shrunk(options, parameter) - move;
}

Tensor advance(const RpropOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  Tensor& previous = state.buffers[0];
  Tensor& step_size = state.buffers[1];
  const Tensor g = descent_gradient(parameter, gradient, options.maximize, 0);
  if (!step_size.defined()) step_size = full_like(g, options.lr);
  const Tensor agreement = previous.defined() ? previous * g : zeros_like(g);
  const Tensor turned = agreement < 0;
  const Tensor factor = where(turned, options.etas[0], where(agreement > 0, options.etas[1], ones_like(g)));
  step_size = clamp(step_size * factor, options.step_sizes[0], options.step_sizes[1]);
  previous = where(turned, 0, g);
  return parameter - sign(previous) * step_size;
}

Tensor advance(const ASGDOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  Tensor& average = state.buffers[0];
  if (state.step == 1) state.numbers = {static_cast<float>(options.lr), 1};
  const double rate = state.numbers[0];
  const double share = state.numbers[1];
  const Tensor g = descent_gradient(parameter, gradient, options.maximize, options.weight_decay);
  Tensor next = parameter * (1 - options.lambd * rate) - g * rate;
  average = average.defined() ? average * (1 - share) + next * share : clone(next);
  const auto steps = static_cast<double>(state.step);
  state.numbers = {static_cast<float>(options.lr / std::pow(1 + options.lambd * options.lr * steps, options.alpha)),
                   static_cast<float>(1 / std::max(1.0, steps - options.t0))};
  return next;
}

Tensor advance(const AdafactorOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  auto& [of_elements, of_rows, of_columns] = state.buffers;
  const auto steps = static_cast<double>(state.step);
  const double decay = 1 - std::pow(steps, options.beta2_decay);
  const double least = options.eps.first.value_or(epsilon(parameter.dtype()));
  const Tensor g = descent_gradient(parameter, gradient, options.maximize, 0);
  Tensor variance;
  if (g.dim() < 2) {
    accumulate(of_elements, g * g, decay);
    variance = of_elements;
  } else {
    accumulate(of_rows, mean(g * g, -1, /*keepdim=*/true), decay);
    accumulate(of_columns, mean(g * g, -2, /*keepdim=*/true), decay);
    variance = of_rows / maximum(mean(of_rows, -2, /*keepdim=*/true), least) * of_columns;
  }
  const Tensor update = g * rsqrt(maximum(variance, least * least));
  const Tensor scale =
      maximum(root_mean_square(parameter), options.eps.second) * std::min(options.lr, 1 / std::sqrt(steps));
  const Tensor clipped_scale = scale / maximum(root_mean_square(update) / options.d, 1);
  return parameter * (1 - options.lr * options.weight_decay) - update * clipped_scale;
}

Tensor advance(const MuonOptions& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  if (parameter.dim() != 2) fail(ErrorKind::Value, "takes only matrices, but a parameter is {}", parameter.shape());
  Tensor& mean = state.buffers[0];
  accumulate(mean, gradient, options.momentum);
  const Tensor direction = orthogonalised(options.nesterov ? lerp(gradient, mean, options.momentum) : mean, options);
  const auto rows = static_cast<double>(parameter.size(0));
  const auto columns = static_cast<double>(parameter.size(1));
  const double gain =
      options.match_rms_adamw ? 0.2 * std::sqrt(std::max(rows, columns)) : std::sqrt(std::max(1.0, rows / columns));
  return parameter * (1 - options.lr * options.weight_decay) - direction * (options.lr * gain);
}

void check_ranges(const SGDOptions& options) {
  require_not_negative({{"lr", options.lr}, {"momentum", options.momentum}, {"weight_decay", options.weight_decay}});
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail(ErrorKind::Value, "`nesterov` needs a momentum and no dampening, but `momentum` is {} and `dampening` is {}",
         options.momentum, options.dampening);
  }
}

void check_ranges(const AdamOptions& options) { check_adam_ranges(options); }
void check_ranges(const AdamWOptions& options) { check_adam_ranges(options); }
void check_ranges(const SparseAdamOptions& options) {
  check_adam_ranges(AdamOptions{.lr = options.lr, .betas = options.betas, .eps = options.eps});
}
void check_ranges(const AdamaxOptions& options) { check_adam_ranges(options); }
void check_ranges(const RAdamOptions& options) { check_adam_ranges(options); }

void check_ranges(const NAdamOptions& options) {
  check_adam_ranges(options);
  require_not_negative({{"momentum_decay", options.momentum_decay}});
}

void check_ranges(const RpropOptions& options) {
  require_not_negative({{"lr", options.lr}});
  if (const auto [down, up] = options.etas; !(down > 0 && down < 1 && up > 1)) {
    fail(ErrorKind::Value, "`etas` must be in (0, 1) and above 1, but are {} and {}", down, up);
  }
}

void check_ranges(const ASGDOptions& options) {
  require_not_negative({{"lr", options.lr}, {"weight_decay", options.weight_decay}});
}

void check_ranges(const AdafactorOptions& options) {
  require_not_negative({{"lr", options.lr},
                        {"eps", options.eps.first.value_or(0)},
                        {"eps", options.eps.second},
                        {"weight_decay", options.weight_decay}});
  if (!(options.beta2_decay <= 0))
    fail(ErrorKind::Value, "`beta2_decay` must be 0 or less, but is {}", options.beta2_decay);
  if (!(options.d >= 1)) fail(ErrorKind::Value, "`d` must be 1 or more, but is {}", options.d);
}

void check_ranges(const MuonOptions& options) {
  require_not_negative({{"lr", options.lr}, {"momentum", options.momentum}, {"weight_decay", options.weight_decay}});
  if (options.ns_steps >= 100) fail(ErrorKind::Value, "`ns_steps` must be below 100, but is {}", options.ns_steps);
}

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
