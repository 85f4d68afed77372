// Connectionist temporal classification (Graves and others, 2006). A target of L labels has 2 L + 1 states: the labels,
// with blanks around them. Tensors are [steps, states, batch], so that a shift of the states is one slice.

#include <cmath>
#include <limits>

#include "ops/loss_reduction.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/rearrange.hpp"
#include "treadle/ops/scan.hpp"
#include "treadle/ops/sequences.hpp"
#include "treadle/ops/statistics.hpp"

namespace treadle {
namespace {

using enum DType;

/// The logarithm of 0. Unlike -infinity, it can be subtracted from itself.
constexpr double kNever = -1e30;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The log-probability of being in each state at each step, before that step's emission. A path begins in a state of
/// `is_entry` at `first_step`, and then stays, moves on by one, or where `may_skip` arrives from two states before.
Tensor sweep(const Tensor& emissions, const Tensor& may_skip, const Tensor& is_entry, const Tensor& first_step) {
  const int64_t states = emissions.size(1);
  const TensorOptions options = options_like(emissions);
  const Tensor entry = prim::select(is_entry, 0, kNever, emissions.dtype());
  const Tensor toll = prim::select(may_skip, 0, kNever, emissions.dtype());
  const Tensor wall = full({2, emissions.size(2)}, kNever, options);
  Tensor reached = full({states + 2, emissions.size(2)}, kNever, options);
  Tensors arrivals;
  for (const Tensor& emission : unbind(emissions)) {
    const Tensor stays = narrow(reached, 0, 2, states);
    const Tensor moves = narrow(reached, 0, 1, states);
    const Tensor skips = narrow(reached, 0, 0, states) + toll;
    const Tensor peak = maximum(maximum(stays, moves), skips).detach();
    const Tensor total = log(exp(stays - peak) + exp(moves - peak) + exp(skips - peak)) + peak;
    arrivals.push_back(where(first_step == std::ssize(arrivals), entry, total));
    reached = cat({wall, arrivals.back() + emission});
  }
  return stack(arrivals);
}

/// The paths of a batch through its targets.
struct Lattice {
  /// The class of each state, as [states, batch].
  Tensor classes;
  Tensor input_lengths;
  Tensor target_lengths;

  Tensor classes_by_step(int64_t steps) const { return expand(t(classes), {steps, -1, -1}); }
  Tensor states() const { return positions_along(classes, 0); }
  Tensor is_exit() const { return (states() <= target_lengths * 2) & (states() >= target_lengths * 2 - 1); }
  /// Blanks and repeated labels equal the class two states before them.
  static Tensor may_skip(const Tensor& classes) { return classes != roll(classes, 2, 0); }

  Tensor emissions(const Tensor& log_probs) const {
    const Tensor chosen = transpose(gather(log_probs, 2, classes_by_step(log_probs.size(0))), 1, 2);
    return where(positions_along(chosen, 0) < input_lengths, maximum(chosen, kNever), kNever);
  }

  Tensor forward(const Tensor& emissions) const {
    return sweep(emissions, may_skip(classes), states() < 2, zeros_like(input_lengths)) + emissions;
  }

  Tensor backward(const Tensor& emissions) const {
    const Tensor first_step = emissions.size(0) - input_lengths;
    return flip(sweep(flip(emissions, {0, 1}), may_skip(flip(classes, 0)), flip(is_exit(), 0), first_step), {0, 1});
  }

  Tensor log_likelihood(const Tensor& forward) const {
    const Tensor last = expand(maximum(input_lengths - 1, 0), {1, classes.size(0), -1});
    const Tensor total = logsumexp(where(is_exit(), squeeze(gather(forward, 0, last), 0), kNever), 0);
    return where((input_lengths == 0) & (target_lengths == 0), 0, total);
  }
};

Tensor losses_of(const Tensor& log_probs, const Lattice& lattice, bool zero_infinity) {
  const Tensor forward = lattice.forward(lattice.emissions(log_probs.detach()));
  const Tensor likelihood = lattice.log_likelihood(forward);
  const auto rule = [zero_infinity](const Tensor& g, const Tensor& log_probs, const Tensor& saved_forward,
                                    const Tensor& classes, const Tensor& input_lengths, const Tensor& target_lengths) {
    const Lattice lattice{classes, input_lengths, target_lengths};
    const Tensor emissions = lattice.emissions(log_probs);
    const Tensor forward = wants_grad(log_probs) ? lattice.forward(emissions) : saved_forward;
    const Tensor likelihood = lattice.log_likelihood(forward);
    const Tensor visits = exp(minimum(forward + lattice.backward(emissions) - likelihood, 1));
    const Tensor excess =
        scatter_add(exp(log_probs), 2, lattice.classes_by_step(log_probs.size(0)), -transpose(visits, 1, 2));
    const Tensor is_impossible = unsqueeze(likelihood < kNever / 2, 1);
    const Tensor slopes = where(is_impossible, zero_infinity ? 0 : NAN, excess) * unsqueeze(g, 1);
    return where(positions_along(log_probs, 0) < unsqueeze(input_lengths, 1), slopes, 0);
  };
  return Derivative("CtcLossBackward0", where(likelihood < kNever / 2, zero_infinity ? 0 : kInfinity, -likelihood))
      .wrt(log_probs, rule, log_probs, forward, lattice.classes, lattice.input_lengths, lattice.target_lengths);
}

Tensor checked_lengths(const Tensor& lengths, std::string_view name, const Tensor& log_probs, int64_t longest) {
  if (kind_of(lengths.dtype()) != NumberKind::Integer || lengths.numel() != log_probs.size(1)) {
    fail("`{}` must be an integer for each of {} sequences, but it is {} of {}", name, log_probs.size(1),
         lengths.dtype(), lengths.shape());
  }
  const auto message = [&] { return fmt::format("`{}` must be from 0 to {}, but one is {{}}", name, longest); };
  return prim::checked_range(flatten(lengths).to(Int64), 0, longest, ErrorKind::Runtime, message)
      .to(log_probs.device());
}

/// Targets that lie end to end, as [longest, batch].
Tensor stacked(const Tensor& targets, const Tensor& lengths) {
  const auto total = sum(lengths).item<int64_t>();
  if (total != targets.numel()) fail("`target_lengths` add up to {}, but there are {} targets", total, targets.numel());
  const Tensor places = unsqueeze(arange(amax(lengths).item(), options_like(lengths)), 1);
  return index(targets, {minimum(cumsum(lengths, 0) - lengths + places, total - 1)});
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, int64_t blank, std::string_view reduction, bool zero_infinity) {
  TREADLE_OP(log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity);
  const Reduction how = parse_reduction(reduction);
  require_floating(log_probs, "log_probs");
  if ((log_probs.dim() != 2 && log_probs.dim() != 3) || log_probs.numel() == 0) {
    fail("`log_probs` must be [steps, batch, classes] or [steps, classes], and not empty, but is {}",
         log_probs.shape());
  }
  const Tensor x = widened(log_probs.dim() == 3 ? log_probs : unsqueeze(log_probs, 1));
  const int64_t count = x.size(2);
  if (blank < 0 || blank >= count) fail("`blank` {} is not among the {} classes", blank, count);
  if (targets.dim() != 1 && (targets.dim() != 2 || targets.size(0) != x.size(1))) {
    fail("`targets` must be a vector, or have a row for each of {} sequences, but is {}", x.size(1), targets.shape());
  }
  const Tensor steps = checked_lengths(input_lengths, "input_lengths", x, x.size(0));
  const Tensor lengths = checked_lengths(target_lengths, "target_lengths", x, targets.size(-1));
  const Tensor given = targets.detach().to(Int64).to(x.device());
  const Tensor padded = given.dim() == 2 ? t(given) : stacked(given, lengths);
  const auto message = [&] { return fmt::format("the target {{}} is not among the {} classes", count); };
  const Tensor labels = prim::checked_range(where(positions_along(padded, 0) < lengths, padded, blank), 0, count - 1,
                                            ErrorKind::Runtime, message);
  const Tensor classes =
      pad(flatten(stack({full_like(labels, blank), labels}, 1), 0, 1), {0, 0, 0, 1}, "constant", blank);

  Tensor losses = losses_of(x, {classes, steps, lengths}, zero_infinity);
  if (how == Reduction::Mean) losses = losses / maximum(lengths, 1);
  return reduce_losses(log_probs.dim() == 3 ? std::move(losses) : squeeze(losses, 0), how, log_probs.dtype());
}

namespace {

const table::Rows kRows{
    table::op<ctc_loss>(
        "(log_probs, targets, input_lengths, target_lengths, blank=0, reduction='mean', zero_infinity=False)",
        kPrivate | kFullPrecision, "The loss of connectionist temporal classification."),
};

}  // namespace
}  // namespace treadle
