#include "ops/support.hpp"
#include "optim/rules.hpp"
#include "treadle/autograd.hpp"
#include "treadle/ops/indexing.hpp"

// What a run adds between nodes, gradients, and the optimizers' steps. Saved programs hold the names of these rows.

namespace treadle {
namespace {

Tensor copy_to(const Tensor& input, Device device) { return input.to(device); }
int64_t integer_in(const Tensor& input) { return input.item<int64_t>(); }
double real_in(const Tensor& input) { return input.item<double>(); }

/// A place of its own on the tape, which only the readers of the result lead to.
Tensor watch(const Tensor& input) { return input.requires_grad() ? clone(input) : input.detach().requires_grad_(); }

Tensor stand_in(const Tensor& value, const Tensor& original) {
  return Derivative("CloneBackward0", clone(value.detach())).wrt(original, [](const Tensor& g) { return g; });
}

Tensors gradients(const Tensors& ys, const Tensors& weights, const Tensors& xs, bool retain_graph, bool create_graph) {
  if (weights.size() != ys.size()) fail("got {} weights for {} tensors", weights.size(), ys.size());
  if (!is_grad_enabled()) fail("a program that takes gradients cannot run under no_grad");
  Tensors roots, seeds;
  for (std::size_t i = 0; i < ys.size(); ++i) {
    if (!ys[i].requires_grad()) continue;
    roots.push_back(ys[i]);
    seeds.push_back(weights[i].defined() ? expand(weights[i], ys[i].shape()) : ones_like(ys[i]));
  }
  Tensors found = autograd::grad(roots, xs, seeds, {retain_graph || create_graph, create_graph, /*allow_unused=*/true});
  for (std::size_t i = 0; i < xs.size(); ++i) found[i] = found[i].defined() ? found[i] : zeros_like(xs[i]);
  return found;
}

Tensor segment_sum(const Tensor& values, const Tensor& rows, int64_t count) {
  Shape shape = values.shape();
  if (shape.empty()) fail("the values must have rows, but have no dimensions");
  shape[0] = count;
  return index_add(zeros(shape, options_like(values)), 0, rows, values);
}

void check_step(const Tensor& variable, const Tensor& gradient, const Operand& rate) {
  if (gradient.shape() != variable.shape())
    fail("the gradient has the shape {}, but its variable has {}", gradient.shape(), variable.shape());
  if (rate.is_tensor() && rate.tensor().dim() > 0)
    fail("the learning rate must be a scalar, not {}", rate.tensor().shape());
}

/// The variable and its first `kSlots` buffers after a step of `optim`'s rule. A rate that is a tensor stays on its
/// device, since every rule's move is proportional to it.
template <std::size_t kSlots, class Options>
Tensors step(Options options, const Operand& rate, const Tensor& variable, const Tensor& gradient, optim::State state) {
  check_step(variable, gradient, rate);
  for (std::size_t i = 0; i < kSlots; ++i) state.buffers[i] = widened(state.buffers[i]);
  const Tensor start = widened(variable);
  options.lr = rate.is_tensor() ? 1 : rate.scalar().real();
  const Tensor moved =
      optim::advance(options, rate.is_tensor() ? zeros({}, options_like(start)) : start, widened(gradient), state);
  Tensors results{(rate.is_tensor() ? start + moved * rate : moved).to(variable.dtype())};
  for (std::size_t i = 0; i < kSlots; ++i) results.push_back(state.buffers[i].to(variable.dtype()));
  return results;
}

Tensors gradient_descent(const Tensor& variable, const Tensor& gradient, const Operand& rate) {
  return step<0>(optim::SGDOptions{}, rate, variable, gradient, {});
}

Tensors momentum(const Tensor& variable, const Tensor& velocity, const Tensor& gradient, const Operand& rate,
                 double momentum, bool nesterov) {
  // Without a momentum the rule keeps no velocity, which would be the gradient.
  const optim::State state{1, {momentum == 0 ? gradient : velocity}};
  return step<1>(optim::SGDOptions{.momentum = momentum, .nesterov = nesterov}, rate, variable, gradient, state);
}

Tensors adagrad(const Tensor& variable, const Tensor& total, const Tensor& gradient, const Operand& rate) {
  return step<1>(optim::AdagradOptions{.eps = 0}, rate, variable, gradient, {1, {total}});
}

Tensors adadelta(const Tensor& variable, const Tensor& mean_square, const Tensor& mean_square_move,
                 const Tensor& gradient, const Operand& rate, double rho, double epsilon) {
  const optim::State state{1, {mean_square, mean_square_move}};
  return step<2>(optim::AdadeltaOptions{.rho = rho, .eps = epsilon}, rate, variable, gradient, state);
}

/// TensorFlow corrects the bias in the rate alone, so its epsilon is added to an uncorrected spread. That is `optim`'s
/// rule at a step so late that it corrects nothing.
Tensors adam(const Tensor& variable, const Tensor& mean, const Tensor& mean_square, const Tensor& gradient,
             const Operand& rate, const Tensor& beta1_power, const Tensor& beta2_power, double beta1, double beta2,
             double epsilon) {
  const optim::AdamOptions options{.betas = {beta1, beta2}, .eps = epsilon};
  const Tensor corrected = rate * sqrt(1 - beta2_power) / (1 - beta1_power);
  return step<2>(options, corrected, variable, gradient, {INT64_MAX, {mean, mean_square}});
}

/// Unlike `optim`'s, it has epsilon under the root and the rate inside the momentum.
Tensors rmsprop(const Tensor& variable, const Tensor& mean_square, const Tensor& velocity, const Tensor& gradient,
                const Operand& rate, double decay, double momentum, double epsilon) {
  check_step(variable, gradient, rate);
  const DType dtype = variable.dtype();
  const Tensor squares = widened(mean_square) * decay + square(widened(gradient)) * (1 - decay);
  const Tensor move = widened(velocity) * momentum + widened(gradient) * rate / sqrt(squares + epsilon);
  return {(variable - move).to(dtype), squares.to(dtype), move.to(dtype)};
}

/// The tensors `after` a step in their `rows`, and elsewhere those `before` it.
Tensors only_in(const Tensor& rows, Tensors after, const Tensors& before) {
  Shape column(after[0].dim(), 1);
  if (column.empty()) fail("the variable must have rows, but has no dimensions");
  column[0] = after[0].size(0);
  const Tensor is_used = index_fill(zeros(column, {DType::Bool, after[0].device()}), 0, rows, true);
  for (std::size_t i = 0; i < after.size(); ++i) after[i] = where(is_used, after[i], before[i]);
  return after;
}

Tensors sparse_momentum(const Tensor& variable, const Tensor& velocity, const Tensor& gradient, const Tensor& rows,
                        const Operand& rate, double decay, bool nesterov) {
  return only_in(rows, momentum(variable, velocity, gradient, rate, decay, nesterov), {variable, velocity});
}

Tensors sparse_adadelta(const Tensor& variable, const Tensor& mean_square, const Tensor& mean_square_move,
                        const Tensor& gradient, const Tensor& rows, const Operand& rate, double rho, double epsilon) {
  return only_in(rows, adadelta(variable, mean_square, mean_square_move, gradient, rate, rho, epsilon),
                 {variable, mean_square, mean_square_move});
}

Tensors sparse_rmsprop(const Tensor& variable, const Tensor& mean_square, const Tensor& velocity,
                       const Tensor& gradient, const Tensor& rows, const Operand& rate, double decay, double momentum,
                       double epsilon) {
  return only_in(rows, rmsprop(variable, mean_square, velocity, gradient, rate, decay, momentum, epsilon),
                 {variable, mean_square, velocity});
}

const table::Rows kRows{
    table::op<copy_to>("graph_copy(input, device)", 0, "Brings a tensor to the device of its reader."),
    table::op<integer_in>("graph_int(input)", 0, "The one element, as an integer."),
    table::op<real_in>("graph_float(input)", 0, "The one element, as a float."),
    table::op<watch>("graph_watch(input)", 0, "The same values, with respect to which a gradient can be taken."),
    table::op<stand_in>("graph_stand_in(value, original)", 0, "`value`, whose gradient goes to `original`."),
    table::op<gradients>("graph_gradients(ys, weights, xs, retain_graph=True, create_graph=False)", 0,
                         "The gradients of the weighted sum of `ys`; zeros where the tape has none."),
    table::op<segment_sum>("graph_segment_sum(values, rows, count)", 0,
                           "`count` rows of zeros, with the values added to `rows`."),
    table::op<gradient_descent>("graph_gradient_descent(variable, gradient, rate)", 0, "The next value."),
    table::op<momentum>("graph_momentum(variable, velocity, gradient, rate, momentum, nesterov)", 0,
                        "The next values."),
    table::op<adagrad>("graph_adagrad(variable, total, gradient, rate)", 0, "The next values."),
    table::op<adadelta>("graph_adadelta(variable, mean_square, mean_square_move, gradient, rate, rho, epsilon)", 0,
                        "The next values."),
    table::op<adam>(
        "graph_adam(variable, mean, mean_square, gradient, rate, beta1_power, beta2_power, beta1, beta2, epsilon)", 0,
        "The next values."),
    table::op<rmsprop>("graph_rmsprop(variable, mean_square, velocity, gradient, rate, decay, momentum, epsilon)", 0,
                       "The next values."),
    table::op<sparse_momentum>("graph_sparse_momentum(variable, velocity, gradient, rows, rate, momentum, nesterov)", 0,
                               "The next values, which differ only in `rows`."),
    table::op<sparse_adadelta>(
        "graph_sparse_adadelta(variable, mean_square, mean_square_move, gradient, rows, rate, rho, epsilon)", 0,
        "The next values, which differ only in `rows`."),
    table::op<sparse_rmsprop>(
        "graph_sparse_rmsprop(variable, mean_square, velocity, gradient, rows, rate, decay, momentum, epsilon)", 0,
        "The next values, which differ only in `rows`."),
};

}  // namespace
}  // namespace treadle
