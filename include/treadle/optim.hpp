#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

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

// Each set of options names the optimizer, and the tensors that it keeps for a parameter.

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;

  static constexpr const char* kName = "SGD";
  static constexpr std::array kBuffers{"momentum_buffer"};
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

  static constexpr const char* kName = "Adam";
  static constexpr std::array kBuffers{"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;

  static constexpr const char* kName = "AdamW";
  static constexpr std::array kBuffers = AdamOptions::kBuffers;
};

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;

  static constexpr const char* kName = "RMSprop";
  static constexpr std::array kBuffers{"square_avg", "momentum_buffer", "grad_avg"};
};

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;

  static constexpr const char* kName = "Adagrad";
  static constexpr std::array kBuffers{"sum"};
};

struct AdadeltaOptions {
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;
  bool maximize = false;

  static constexpr const char* kName = "Adadelta";
  static constexpr std::array kBuffers{"square_avg", "acc_delta"};
};

/// What an optimizer remembers about one parameter.
struct State {
  /// The number of updates so far.
  int64_t step = 0;
  /// In the order of the options' `kBuffers`; undefined until an update needs them.
  std::array<Tensor, 3> buffers;
};

/// What every optimizer can do.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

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

/// An optimizer that updates each element from its own gradient and state, in fused kernels.
template <class Options>
class Elementwise final : public Optimizer {
 public:
  explicit Elementwise(Tensors parameters, const Options& options = {});

  /// Updates the parameters that have a gradient, and starts the pending work.
  void step();

  std::map<std::string, Tensor> state_dict() const override;
  void load_state_dict(const std::map<std::string, Tensor>& tensors) override;

  /// Refuses options out of range.
  static void check(const Options& options);
  /// One update of one parameter, for callers that keep the state themselves.
  static void update(const Options& options, const Tensor& parameter, const Tensor& gradient, State& state);

  Options options;

 private:
  std::vector<State> states_;
};

using SGD = Elementwise<SGDOptions>;
using Adam = Elementwise<AdamOptions>;
using AdamW = Elementwise<AdamWOptions>;
using RMSprop = Elementwise<RMSpropOptions>;
using Adagrad = Elementwise<AdagradOptions>;
using Adadelta = Elementwise<AdadeltaOptions>;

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

/// What L-BFGS carries from step to step. Its vectors span all the parameters.
struct LBFGSState {
  int64_t evaluations = 0;
  int64_t iterations = 0;
  /// Of the last iteration.
  Tensor direction;
  Tensor gradient;
  double step_length = 0;
  /// Recent moves, the oldest first; what each did to the gradient; and 1 / (move . gradient change).
  Tensors moves;
  Tensors gradient_changes;
  std::vector<double> inverse_curvatures;
  /// The multiple of the identity from which the estimate of the inverse Hessian starts.
  double hessian_scale = 1;
};

/// Limited-memory BFGS, for smooth losses over a whole data set.
class LBFGS final : public Optimizer {
 public:
  /// Clears the gradients, computes the loss, calls `backward` and returns the loss.
  using Closure = std::function<Tensor()>;

  explicit LBFGS(Tensors parameters, const LBFGSOptions& options = {});

  /// Runs up to `max_iter` iterations, and returns the loss from before them.
  Tensor step(const Closure& closure);

  std::map<std::string, Tensor> state_dict() const override;
  void load_state_dict(const std::map<std::string, Tensor>& tensors) override;

  LBFGSOptions options;
  LBFGSState state;
};

// These change gradients in place, skip parameters that have none, and read no value unless they say so.

/// Drops the gradient, or fills it with zeros.
void zero_grad(const Tensor& parameter, bool set_to_none = true);
/// Scales the gradients so that their norm, as one vector, is at most `max_norm`. Returns the norm from before.
/// `error_if_nonfinite` reads it.
Tensor clip_grad_norm_(const Tensors& parameters, double max_norm, double norm_type = 2,
                       bool error_if_nonfinite = false);
/// Clamps the gradients to [-clip_value, clip_value].
void clip_grad_value_(const Tensors& parameters, double clip_value);
/// Divides the gradients by the factor by which the loss was scaled. Returns whether all of them are finite.
Tensor unscale_grad_(const Tensors& parameters, double scale);

}  // namespace treadle::optim
