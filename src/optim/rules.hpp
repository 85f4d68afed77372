#pragma once

#include "treadle/optim.hpp"

// The mathematics of the optimizers that take each parameter alone, on real numbers and with no side effect.

namespace treadle::optim {

using detail::State;

/// Each returns the parameter's next value, and points `state.buffers` at theirs. `state.step` counts this update.
Tensor advance(const SGDOptions& options, const Tensor& parameter, const Tensor& gradient, State& state);
Tensor advance(const AdamOptions& options, const Tensor& parameter, const Tensor& gradient, State& state);
Tensor advance(const AdamWOptions& options, const Tensor& parameter, const Tensor& gradient, State& state);
Tensor advance(const SparseAdamOptions& options, const Tensor& parameter, const Tensor& gradient, State& state);
Tensor advance(const RMSpropOptions& options, const Tensor& parameter, const Tensor& gradient, State& state);
Tensor advance(const AdagradOptions& options, const Tensor& parameter, const Tensor& gradient, State& state);
Tensor advance(const AdadeltaOptions& options, const Tensor& parameter, const Tensor& gradient, State& state);
Tensor advance(const AdamaxOptions& options, const Tensor& parameter, const Tensor& gradient, State& state);
Tensor advance(const NAdamOptions& options, const Tensor& parameter, const Tensor& gradient, State& state);
Tensor advance(const RAdamOptions& options, const Tensor& parameter, const Tensor& gradient, State& state);
Tensor advance(const RpropOptions& options, const Tensor& parameter, const Tensor& gradient, State& state);
Tensor advance(const ASGDOptions& options, const Tensor& parameter, const Tensor& gradient, State& state);
Tensor advance(const AdafactorOptions& options, const Tensor& parameter, const Tensor& gradient, State& state);
Tensor advance(const MuonOptions& options, const Tensor& parameter, const Tensor& gradient, State& state);

void check_ranges(const SGDOptions& options);
void check_ranges(const AdamOptions& options);
void check_ranges(const AdamWOptions& options);
void check_ranges(const SparseAdamOptions& options);
void check_ranges(const RMSpropOptions& options);
void check_ranges(const AdagradOptions& options);
void check_ranges(const AdadeltaOptions& options);
void check_ranges(const AdamaxOptions& options);
void check_ranges(const NAdamOptions& options);
void check_ranges(const RAdamOptions& options);
void check_ranges(const RpropOptions& options);
void check_ranges(const ASGDOptions& options);
void check_ranges(const AdafactorOptions& options);
void check_ranges(const MuonOptions& options);
void check_ranges(const LBFGSOptions& options);

}  // namespace treadle::optim
