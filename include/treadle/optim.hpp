#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "treadle/detail/optimizer_state.hpp"
#include "treadle/tensor.hpp"

// PyTorch's optimizers, with its options and defaults:
//
//     optim::Adam optimizer(model.parameters(), {.lr = 3e-4});
//     optimizer.zero_grad();
//     loss.backward();
//     optimizer.step();
//
// `options` may change between steps. A new learning rate costs nothing: the same kernels run with another number.

namespace treadle::optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
};

struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
  /// Shrinks the parameter itself, as AdamW does, where Adam adds the decay to the gradient.
  bool decoupled_weight_decay = false;
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
};

/// For sparse gradients alone. The rows that one does not name keep their values and their averages.
struct SparseAdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  bool maximize = false;
};

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;
};

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
};

struct AdadeltaOptions {
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;
  bool maximize = false;
};

struct AdamaxOptions {
  double lr = 2e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool maximize = false;
};

struct NAdamOptions {
  double lr = 2e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum_decay = 4e-3;
  bool decoupled_weight_decay = false;
  bool maximize = false;
};

struct RAdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool decoupled_weight_decay = false;
  bool maximize = false;
};

struct RpropOptions {
  double lr = 1e-2;
  /// The factors of a step size where the gradient changes its sign, and where it keeps it.
  std::array<double, 2> etas{0.5, 1.2};
  /// The least and the greatest.
  std::array<double, 2> step_sizes{1e-6, 50};
  bool maximize = false;
};

struct ASGDOptions {
  double lr = 1e-2;
  double lambd = 1e-4;
  double alpha = 0.75;
  /// The step at which averaging begins.
  double t0 = 1e6;
  double weight_decay = 0;
  bool maximize = false;
};

struct AdafactorOptions {
  double lr = 1e-2;
  double beta2_decay = -0.8;
  /// The least deviation of a gradient, by default the dtype's epsilon, and the least scale of a parameter.
  std::pair<std::optional<double>, double> eps{std::nullopt, 1e-3};
  /// The greatest root mean square of an update, before it is scaled.
  double d = 1;
  double weight_decay = 0;
  bool maximize = false;
};

struct MuonOptions {
  double lr = 1e-3;
  double weight_decay = 0.1;
  double momentum = 0.95;
  bool nesterov = true;
  std::array<double, 3> ns_coefficients{3.4445, -4.775, 2.0315};
  double eps = 1e-7;
  int64_t ns_steps = 5;
  /// Scales the rate so that AdamW's suits, where by default it only grows for a tall matrix.
  bool match_rms_adamw = false;
};

/// What every optimizer can do.
class Optimizer {
 public:
  /// Clears the gradients, computes the loss, calls `backward` and returns the loss.
  using Closure = std::function<Tensor()>;

  virtual ~Optimizer() = default;

  /// Calls `closure` if there is one, updates the parameters that have a gradient, and starts the pending work. Returns
  /// what `closure` gave.
  virtual Tensor step(const Closure& closure = {}) = 0;

  const Tensors& parameters() const { return parameters_; }
  /// Drops the gradients, or fills them with zeros.
  void zero_grad(bool set_to_none = true) const;

  /// All that a checkpoint needs but the options, under names such as "0.exp_avg". The tensors are not copies.
  virtual std::map<std::string, Tensor> state_dict() const = 0;
  /// Copies a state in. One that does not fit the parameters is refused, and changes nothing.
  virtual void load_state_dict(const std::map<std::string, Tensor>& tensors) = 0;

 protected:
  /// The parameters must be distinct leaves.
  Optimizer(const char* name, Tensors parameters);

 private:
  Tensors parameters_;
};

namespace detail {

/// An optimizer that updates each parameter from its own gradient and state, in fused kernels.
template <class Options>
class Elementwise final : public Optimizer {
 public:
  explicit Elementwise(Tensors parameters, const Options& options = {});

  Tensor step(const Closure& closure = {}) override;
  std::map<std::string, Tensor> state_dict() const override;
  void load_state_dict(const std::map<std::string, Tensor>& tensors) override;

  Options options;

 private:
  std::vector<State> states_;
};

}  // namespace detail

using SGD = detail::Elementwise<SGDOptions>;
using Adam = detail::Elementwise<AdamOptions>;
using AdamW = detail::Elementwise<AdamWOptions>;
using SparseAdam = detail::Elementwise<SparseAdamOptions>;
using RMSprop = detail::Elementwise<RMSpropOptions>;
using Adagrad = detail::Elementwise<AdagradOptions>;
using Adadelta = detail::Elementwise<AdadeltaOptions>;
using Adamax = detail::Elementwise<AdamaxOptions>;
using NAdam = detail::Elementwise<NAdamOptions>;
using RAdam = detail::Elementwise<RAdamOptions>;
using Rprop = detail::Elementwise<RpropOptions>;
using ASGD = detail::Elementwise<ASGDOptions>;
using Adafactor = detail::Elementwise<AdafactorOptions>;
using Muon = detail::Elementwise<MuonOptions>;

struct LBFGSOptions {
  double lr = 1;
  /// Iterations in one step.
  int64_t max_iter = 20;
  /// Evaluations of the closure in one step; by default a quarter more than `max_iter`.
  std::optional<int64_t> max_eval{};
  double tolerance_grad = 1e-7;
  double tolerance_change = 1e-9;
  int64_t history_size = 100;
  /// Searches for a step length that meets the strong Wolfe conditions, starting from `lr`.
  bool strong_wolfe = false;
};

/// Limited-memory BFGS, for smooth losses over a whole data set.
class LBFGS final : public Optimizer {
 public:
  explicit LBFGS(Tensors parameters, const LBFGSOptions& options = {});

  /// Needs a closure. Runs up to `max_iter` iterations, and returns the loss from before them.
  Tensor step(const Closure& closure) override;
  std::map<std::string, Tensor> state_dict() const override;
  void load_state_dict(const std::map<std::string, Tensor>& tensors) override;

  LBFGSOptions options;

 private:
  detail::LBFGSState state_;
};

// These change gradients in place, skip parameters that have none, and read no value unless they say so.

/// Scales the gradients so that their norm, as one vector, is at most `max_norm`. Returns the norm from before.
/// `error_if_nonfinite` reads it.
Tensor clip_grad_norm_(const Tensors& parameters, double max_norm, double norm_type = 2,
                       bool error_if_nonfinite = false);
/// Its two halves: the norm of `tensors` as one vector, and the scaling.
Tensor get_total_norm(const Tensors& tensors, double norm_type = 2, bool error_if_nonfinite = false);
void clip_grads_with_norm_(const Tensors& parameters, double max_norm, const Tensor& total_norm);
/// Clamps the gradients to [-clip_value, clip_value].
void clip_grad_value_(const Tensors& parameters, double clip_value);
/// Divides the gradients by the factor by which the loss was scaled. Returns whether all of them are finite.
Tensor unscale_grad_(const Tensors& parameters, double scale);

}  // namespace treadle::optim
