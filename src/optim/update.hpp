#pragma once

#include "engine/op_call.hpp"
#include "optim/rules.hpp"

// The steps of the optimizers, for callers that keep the state themselves, as Python does.

namespace treadle::optim {

using detail::LBFGSState;

/// Of an optimizer, and of the tensors that it keeps for a parameter. Checkpoints hold the latter.
template <class Options>
struct Names;
template <>
struct Names<SGDOptions> {
  static constexpr const char* kOptimizer = "SGD";
  static constexpr std::array kBuffers{"momentum_buffer"};
};
template <>
struct Names<AdamOptions> {
  static constexpr const char* kOptimizer = "Adam";
  static constexpr std::array kBuffers{"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
};
template <>
struct Names<AdamWOptions> {
  static constexpr const char* kOptimizer = "AdamW";
  static constexpr std::array kBuffers = Names<AdamOptions>::kBuffers;
};
template <>
struct Names<SparseAdamOptions> {
  static constexpr const char* kOptimizer = "SparseAdam";
  static constexpr std::array kBuffers{"exp_avg", "exp_avg_sq"};
};
template <>
struct Names<RMSpropOptions> {
  static constexpr const char* kOptimizer = "RMSprop";
  static constexpr std::array kBuffers{"square_avg", "momentum_buffer", "grad_avg"};
};
template <>
struct Names<AdagradOptions> {
  static constexpr const char* kOptimizer = "Adagrad";
  static constexpr std::array kBuffers{"sum"};
};
template <>
struct Names<AdadeltaOptions> {
  static constexpr const char* kOptimizer = "Adadelta";
  static constexpr std::array kBuffers{"square_avg", "acc_delta"};
};
template <>
struct Names<AdamaxOptions> {
  static constexpr const char* kOptimizer = "Adamax";
  static constexpr std::array kBuffers{"exp_avg", "exp_inf"};
};
template <>
struct Names<NAdamOptions> {
  static constexpr const char* kOptimizer = "NAdam";
  static constexpr std::array kBuffers{"exp_avg", "exp_avg_sq"};
};
template <>
struct Names<RAdamOptions> {
  static constexpr const char* kOptimizer = "RAdam";
  static constexpr std::array kBuffers{"exp_avg", "exp_avg_sq"};
};
template <>
struct Names<RpropOptions> {
  static constexpr const char* kOptimizer = "Rprop";
  static constexpr std::array kBuffers{"prev", "step_size"};
};
template <>
struct Names<ASGDOptions> {
  static constexpr const char* kOptimizer = "ASGD";
  static constexpr std::array kBuffers{"ax"};
};
template <>
struct Names<AdafactorOptions> {
  static constexpr const char* kOptimizer = "Adafactor";
  static constexpr std::array kBuffers{"variance", "row_var", "col_var"};
};
template <>
struct Names<MuonOptions> {
  static constexpr const char* kOptimizer = "Muon";
  static constexpr std::array kBuffers{"momentum_buffer"};
};

/// The names of `State::numbers`.
template <class Options>
inline constexpr std::array<const char*, 0> kNumberNames{};
template <>
inline constexpr std::array kNumberNames<NAdamOptions>{"mu_product"};
template <>
inline constexpr std::array kNumberNames<ASGDOptions>{"eta", "mu"};

template <class Options>
inline constexpr bool kCountsSteps = !std::is_same_v<Options, SGDOptions> && !std::is_same_v<Options, MuonOptions>;

/// Refuses options out of range.
template <class Options>
void check_options(const Options& options) {
  const OpCall call(Names<Options>::kOptimizer);
  check_ranges(options);
}

/// Leaves a sparse one as it is, which `grad()` does not.
bool has_gradient(const Tensor& parameter);

/// Of a parameter that has a gradient.
template <class Options>
void update_parameter(const Options& options, const Tensor& parameter, State& state);

/// One step of L-BFGS. Returns the loss from before it.
Tensor update_all(const LBFGSOptions& options, const Tensors& parameters, const Optimizer::Closure& closure,
                  LBFGSState& state);

/// The loss, from a closure that may record derivatives whatever the caller's mode.
Tensor call_with_gradients(const Optimizer::Closure& closure);

/// Drops the gradient, or fills it with zeros.
void zero_grad(const Tensor& parameter, bool set_to_none);

}  // namespace treadle::optim
