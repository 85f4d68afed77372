#include <algorithm>
#include <cmath>

#include "ops/support.hpp"
#include "optim/line_search.hpp"
#include "optim/update.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/optim.hpp"

// Products of vectors are read as they are needed, so a few small plans serve a history of any length.

namespace treadle::optim {
namespace {

double inner(const Tensor& a, const Tensor& b) { return sum(a * b).item<double>(); }
double largest_magnitude(const Tensor& x) { return x.numel() == 0 ? 0 : amax(abs(x)).item<double>(); }

/// Real numbers in `x`: a complex element is two.
int64_t real_count(const Tensor& x) { return x.numel() * (is_complex(x.dtype()) ? 2 : 1); }

/// All the gradients as one real vector; a missing one counts as zeros.
Tensor flat_gradient(const Tensors& parameters) {
  Tensors pieces;
  for (const Tensor& parameter : parameters) {
    const Tensor g = parameter.grad().defined() ? parameter.grad() : zeros_like(parameter);
    pieces.push_back(flatten(is_complex(g.dtype()) ? stack({real(g), imag(g)}, -1) : widened(g)));
  }
  return cat(pieces);
}

/// Sets each parameter to its origin plus its share of the real vector `move`.
void displace(const Tensors& parameters, const Tensors& origins, const Tensor& move) {
  int64_t offset = 0;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& parameter = parameters[i];
    Tensor share = narrow(move, 0, offset, real_count(parameter));
    offset += share.numel();
    if (is_complex(parameter.dtype())) share = complex(slice(share, 0, 0, {}, 2), slice(share, 0, 1, {}, 2));
    parameter.copy_(origins[i] + reshape(share, parameter.shape()));
  }
}

/// Adds the last iteration to the history, unless the loss did not curve upwards along it.
void remember(LBFGSState& state, const Tensor& gradient, int64_t history_size) {
  const Tensor move = state.direction * state.step_length, change = gradient - state.gradient;
  const double curvature = inner(change, move);
  if (!(curvature > 1e-10)) return;
  state.moves.push_back(move);
  state.gradient_changes.push_back(change);
  state.inverse_curvatures.push_back(1 / curvature);
  state.hessian_scale = curvature / inner(change, change);

  const int64_t excess = std::max<int64_t>(0, std::ssize(state.moves) - history_size);
  const auto forget = [&](auto& history) { history.erase(history.begin(), history.begin() + excess); };
  forget(state.moves);
  forget(state.gradient_changes);
  forget(state.inverse_curvatures);
}

/// -H gradient, where H is the inverse Hessian that the history suggests: the two-loop recursion.
Tensor newton_direction(const LBFGSState& state, const Tensor& gradient) {
  std::vector<double> weights(state.moves.size());
  Tensor direction = -gradient;
  for (std::size_t i = weights.size(); i-- > 0;) {
    weights[i] = inner(state.moves[i], direction) * state.inverse_curvatures[i];
    direction = direction - state.gradient_changes[i] * weights[i];
  }
  direction = direction * state.hessian_scale;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const double correction = inner(state.gradient_changes[i], direction) * state.inverse_curvatures[i];
    direction = direction + state.moves[i] * (weights[i] - correction);
  }
  return direction;
}

void check_state(const LBFGSState& state, const Tensors& parameters) {
  const OpCall call("LBFGS");
  if (state.gradient_changes.size() != state.moves.size() || state.inverse_curvatures.size() != state.moves.size()) {
    fail(ErrorKind::Value, "the state has {} moves, but {} changes of gradient and {} curvatures", state.moves.size(),
         state.gradient_changes.size(), state.inverse_curvatures.size());
  }
  if (state.iterations == 0) return;
  int64_t count = 0;
  for (const Tensor& parameter : parameters) count += real_count(parameter);
  for (const Tensors& vectors : {Tensors{state.direction, state.gradient}, state.moves, state.gradient_changes}) {
    for (const Tensor& vector : vectors) {
      if (!vector.defined() || vector.shape() != Shape{count}) {
        fail(ErrorKind::Value, "the state was not made for parameters of {} numbers in all", count);
      }
    }
  }
}

}  // namespace

Tensor update_all(const LBFGSOptions& options, const Tensors& parameters, const Optimizer::Closure& closure,
                  LBFGSState& state) {
  if (!closure) fail(ErrorKind::Value, "LBFGS: a step needs a closure, since it computes the loss several times");
  check_state(state, parameters);
  const NoGrad no_grad;
  const int64_t last_evaluation = state.evaluations + options.max_eval.value_or(options.max_iter * 5 / 4);
  Tensor first_loss;
  const auto evaluate = [&](double length) -> Probe {
    const Tensor loss = call_with_gradients(closure);
    if (!first_loss.defined()) first_loss = loss;
    ++state.evaluations;
    return {.length = length, .loss = loss.item<double>(), .gradient = flat_gradient(parameters)};
  };

  Probe here = evaluate(0);
  for (int64_t iteration = 1; iteration <= options.max_iter; ++iteration) {
    if (largest_magnitude(here.gradient) <= options.tolerance_grad) break;
    const bool is_first = state.iterations++ == 0;
    if (!is_first) remember(state, here.gradient, options.history_size);
    state.direction = newton_direction(state, here.gradient);
    state.gradient = here.gradient;
    // With no history the direction has no natural length, so the first move is kept short.
    state.step_length = options.lr * (is_first ? std::min(1.0, 1 / sum(abs(here.gradient)).item<double>()) : 1);
    const Probe start{0, here.loss, inner(here.gradient, state.direction), here.gradient};
    if (start.slope > -options.tolerance_change) break;

    const double reach = largest_magnitude(state.direction);
    if (options.strong_wolfe) {
      Tensors origins;
      for (const Tensor& parameter : parameters) origins.push_back(clone(parameter));
      const auto probe = [&](double length) {
        displace(parameters, origins, state.direction * length);
        Probe point = evaluate(length);
        point.slope = inner(point.gradient, state.direction);
        return point;
      };
      const SearchLimits limits{.probes = last_evaluation - state.evaluations, .resolution = 1e-9 / reach};
      here = search_strong_wolfe(probe, start, state.step_length, limits);
      state.step_length = here.length;
      displace(parameters, origins, state.direction * state.step_length);
    } else {
      displace(parameters, parameters, state.direction * state.step_length);
      if (iteration < options.max_iter) here = evaluate(state.step_length);
    }
    const bool has_stalled = reach * std::abs(state.step_length) <= options.tolerance_change ||
                             std::abs(here.loss - start.loss) < options.tolerance_change;
    if (has_stalled || state.evaluations >= last_evaluation) break;
  }
  flush();
  return first_loss;
}

LBFGS::LBFGS(Tensors parameters, const LBFGSOptions& options)
    : Optimizer("LBFGS", std::move(parameters)), options(options) {
  const OpCall call("LBFGS");
  check_ranges(options);
}

Tensor LBFGS::step(const Closure& closure) { return update_all(options, parameters(), closure, state_); }

std::map<std::string, Tensor> LBFGS::state_dict() const {
  std::map<std::string, Tensor> tensors{
      {"func_evals", from_host(&state_.evaluations, {}, DType::Int64)},
      {"n_iter", from_host(&state_.iterations, {}, DType::Int64)},
      {"t", from_host(&state_.step_length, {}, DType::Float64)},
      {"H_diag", from_host(&state_.hessian_scale, {}, DType::Float64)},
  };
  if (state_.iterations > 0) tensors.insert({{"d", state_.direction}, {"prev_flat_grad", state_.gradient}});
  for (std::size_t i = 0; i < state_.moves.size(); ++i) {
    tensors[fmt::format("old_stps.{}", i)] = state_.moves[i];
    tensors[fmt::format("old_dirs.{}", i)] = state_.gradient_changes[i];
    tensors[fmt::format("ro.{}", i)] = from_host(&state_.inverse_curvatures[i], {}, DType::Float64);
  }
  return tensors;
}

void LBFGS::load_state_dict(const std::map<std::string, Tensor>& tensors) {
  const OpCall call("load_state_dict");
  std::map<std::string, Tensor> unused = tensors;
  const auto take = [&](const std::string& name) {
    const auto entry = unused.extract(name);
    if (!entry) fail(ErrorKind::Value, "the state lacks \"{}\"", name);
    return clone(entry.mapped().detach().to(parameters().front().device()));
  };
  LBFGSState loaded;
  loaded.evaluations = take("func_evals").item<int64_t>();
  loaded.iterations = take("n_iter").item<int64_t>();
  loaded.step_length = take("t").item<double>();
  loaded.hessian_scale = take("H_diag").item<double>();
  if (loaded.iterations > 0) {
    loaded.direction = take("d");
    loaded.gradient = take("prev_flat_grad");
  }
  for (std::size_t i = 0; unused.contains(fmt::format("ro.{}", i)); ++i) {
    loaded.moves.push_back(take(fmt::format("old_stps.{}", i)));
    loaded.gradient_changes.push_back(take(fmt::format("old_dirs.{}", i)));
    loaded.inverse_curvatures.push_back(take(fmt::format("ro.{}", i)).item<double>());
  }
  if (!unused.empty()) fail(ErrorKind::Value, "LBFGS has no \"{}\"", unused.begin()->first);
  check_state(loaded, parameters());
  state_ = std::move(loaded);
}

}  // namespace treadle::optim
