#include <unordered_set>

#include "engine/engine.hpp"
#include "ops/selection.hpp"
#include "ops/support.hpp"
#include "optim/update.hpp"
#include "tensor/access.hpp"
#include "tensor/sparse_gradient.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/sorting.hpp"
#include "treadle/optim.hpp"

namespace treadle::optim {
namespace {

/// `state` with `convert` applied to the buffers that exist.
template <class Convert>
State converted(State state, const Convert& convert) {
  for (Tensor& buffer : state.buffers) {
    if (buffer.defined()) buffer = convert(buffer);
  }
  return state;
}

/// `advance` for any dtype: 16-bit floats are updated in float32, and the parts of a complex number each on their own.
template <class Options>
Tensor advance_any(const Options& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  if (is_half(parameter.dtype())) {
    state = converted(state, widened);
    return advance(options, widened(parameter), widened(gradient), state);
  }
  if (!is_complex(parameter.dtype())) return advance(options, parameter, gradient, state);
  if (std::is_same_v<Options, AdafactorOptions> || std::is_same_v<Options, MuonOptions>) {
    fail("takes no {} parameters", parameter.dtype());
  }

  State reals = converted(state, real), imaginaries = converted(state, imag);
  const Tensor real_part = advance(options, real(parameter), real(gradient), reals);
  const Tensor imaginary_part = advance(options, imag(parameter), imag(gradient), imaginaries);
  for (std::size_t i = 0; i < state.buffers.size(); ++i) {
    if (reals.buffers[i].defined()) state.buffers[i] = complex(reals.buffers[i], imaginaries.buffers[i]);
  }
  state.numbers = reals.numbers;
  return complex(real_part, imaginary_part);
}

void require_shape_of(const Tensor& parameter, const Tensor& tensor, std::string_view name) {
  // Adafactor keeps means over the last dimension, and over the one before it.
  Shape shape = parameter.shape();
  if (shape.size() > 1 && name.ends_with("row_var")) shape.back() = 1;
  if (shape.size() > 1 && name.ends_with("col_var")) shape[shape.size() - 2] = 1;
  if (tensor.shape() != shape) {
    fail("`{}` has the shape {}, but its parameter has {}", name, tensor.shape(), parameter.shape());
  }
}

/// Whether a step does nothing to the rows that a sparse gradient does not name.
template <class Options>
bool leaves_other_rows(const Options& options) {
  if constexpr (std::is_same_v<Options, SGDOptions>) return options.momentum == 0 && options.weight_decay == 0;
  if constexpr (std::is_same_v<Options, AdagradOptions>) return options.weight_decay == 0;
  return std::is_same_v<Options, SparseAdamOptions>;
}

/// Takes a step on the named rows alone, at a cost in proportion to them.
template <class Options>
void update_rows(const Options& options, const Tensor& parameter, const tape::SparseGradient& sparse, State& state) {
  const auto [indices, slots, counts] = unique(sparse.indices, /*return_inverse=*/true);
  const Selection named = Selection::slices(parameter.shape(), 0, indices);
  const auto read = [&](const Tensor& x) { return take("IndexSelectBackward0", x, named); };
  const auto write = [&](const Tensor& x, const Tensor& rows) {
    put_(x, {"IndexCopyBackward0", named, rows.to(x.dtype())});
  };

  State next = converted(state, read);
  ++next.step;
  const Tensor gradient = index_add(zeros(named.shape, options_like(sparse.rows)), 0, slots, sparse.rows);
  write(parameter, advance_any(options, read(parameter), gradient, next));
  state.step = next.step;
  for (std::size_t i = 0; i < Names<Options>::kBuffers.size(); ++i) {
    if (!next.buffers[i].defined()) continue;
    if (!state.buffers[i].defined()) {
      state.buffers[i] = zeros_like(parameter);
      if constexpr (std::is_same_v<Options, AdagradOptions>) state.buffers[i] += options.initial_accumulator_value;
    }
    write(state.buffers[i], next.buffers[i]);
  }
}

template <class Options>
void update_whole(const Options& options, const Tensor& parameter, const Tensor& gradient, State& state) {
  if (std::is_same_v<Options, SparseAdamOptions>) fail("takes only sparse gradients; for dense ones, use Adam");
  require_shape_of(parameter, gradient, "grad");
  State next = state;
  ++next.step;
  parameter.copy_(advance_any(options, parameter, gradient, next));
  state.step = next.step;
  state.numbers = next.numbers;
  for (std::size_t i = 0; i < Names<Options>::kBuffers.size(); ++i) {
    if (next.buffers[i].is_same(state.buffers[i])) continue;
    if (state.buffers[i].defined()) {
      state.buffers[i].copy_(next.buffers[i]);
    } else {
      state.buffers[i] = next.buffers[i].to(parameter.dtype());
    }
  }
}

}  // namespace

bool has_gradient(const Tensor& parameter) { return tape::sparse_gradient_of(parameter) || parameter.grad().defined(); }

template <class Options>
void update_parameter(const Options& options, const Tensor& parameter, State& state) {
  const OpCall call(Names<Options>::kOptimizer);
  const NoGrad no_grad;
  for (std::size_t i = 0; i < Names<Options>::kBuffers.size(); ++i) {
    if (state.buffers[i].defined()) require_shape_of(parameter, state.buffers[i], Names<Options>::kBuffers[i]);
  }
  if constexpr (kCountsSteps<Options>) engine::refuse_round("has an optimizer that counts its steps");
  const tape::SparseGradient* sparse = leaves_other_rows(options) ? tape::sparse_gradient_of(parameter) : nullptr;
  if (sparse) return update_rows(options, parameter, *sparse, state);
  update_whole(options, parameter, parameter.grad(), state);
}

template void update_parameter(const SGDOptions&, const Tensor&, State&);
template void update_parameter(const AdamOptions&, const Tensor&, State&);
template void update_parameter(const AdamWOptions&, const Tensor&, State&);
template void update_parameter(const SparseAdamOptions&, const Tensor&, State&);
template void update_parameter(const RMSpropOptions&, const Tensor&, State&);
template void update_parameter(const AdagradOptions&, const Tensor&, State&);
template void update_parameter(const AdadeltaOptions&, const Tensor&, State&);
template void update_parameter(const AdamaxOptions&, const Tensor&, State&);
template void update_parameter(const NAdamOptions&, const Tensor&, State&);
template void update_parameter(const RAdamOptions&, const Tensor&, State&);
template void update_parameter(const RpropOptions&, const Tensor&, State&);
template void update_parameter(const ASGDOptions&, const Tensor&, State&);
template void update_parameter(const AdafactorOptions&, const Tensor&, State&);
template void update_parameter(const MuonOptions&, const Tensor&, State&);

Tensor call_with_gradients(const Optimizer::Closure& closure) {
  const GradMode recording(true);
  return closure();
}

Optimizer::Optimizer(const char* name, Tensors parameters) : parameters_(std::move(parameters)) {
  const OpCall call(name);
  if (parameters_.empty()) fail(ErrorKind::Value, "there are no parameters to optimize");
  std::unordered_set<const void*> seen;
  for (const Tensor& parameter : parameters_) {
    const std::size_t index = seen.size();
    if (!parameter.is_leaf()) fail(ErrorKind::Value, "parameter {} is not a leaf, so it gets no gradient", index);
    if (!seen.insert(&header_of(parameter)).second) fail(ErrorKind::Value, "parameter {} is listed twice", index);
  }
}

void Optimizer::zero_grad(bool set_to_none) const {
  for (const Tensor& parameter : parameters_) optim::zero_grad(parameter, set_to_none);
}

namespace detail {

template <class Options>
Elementwise<Options>::Elementwise(Tensors parameters, const Options& options)
    : Optimizer(Names<Options>::kOptimizer, std::move(parameters)),
      options(options),
      states_(this->parameters().size()) {
  check_options(options);
}

template <class Options>
Tensor Elementwise<Options>::step(const Closure& closure) {
  Tensor loss = closure ? call_with_gradients(closure) : Tensor();
  for (std::size_t i = 0; i < states_.size(); ++i) {
    const Tensor& parameter = parameters()[i];
    if (has_gradient(parameter)) update_parameter(options, parameter, states_[i]);
  }
  flush();
  return loss;
}

template <class Options>
std::map<std::string, Tensor> Elementwise<Options>::state_dict() const {
  std::map<std::string, Tensor> tensors;
  for (std::size_t index = 0; index < states_.size(); ++index) {
    const State& state = states_[index];
    tensors[fmt::format("{}.step", index)] = from_host(&state.step, {}, DType::Int64);
    for (const float* number = state.numbers.data(); const char* name : kNumberNames<Options>) {
      tensors[fmt::format("{}.{}", index, name)] = from_host(number++, {}, DType::Float32);
    }
    for (std::size_t i = 0; i < Names<Options>::kBuffers.size(); ++i) {
      if (state.buffers[i].defined())
        tensors[fmt::format("{}.{}", index, Names<Options>::kBuffers[i])] = state.buffers[i];
    }
  }
  return tensors;
}

template <class Options>
void Elementwise<Options>::load_state_dict(const std::map<std::string, Tensor>& tensors) {
  const OpCall call("load_state_dict");
  std::map<std::string, Tensor> unused = tensors;
  std::vector<State> states(states_.size());
  for (std::size_t index = 0; index < states.size(); ++index) {
    const Tensor& parameter = parameters()[index];
    const auto number_named = [&](std::string_view name) -> Scalar {
      const auto entry = unused.extract(fmt::format("{}.{}", index, name));
      if (!entry) fail(ErrorKind::Value, "the state lacks \"{}.{}\"", index, name);
      return entry.mapped().item();
    };
    states[index].step = number_named("step").template as<int64_t>();
    for (float* number = states[index].numbers.data(); const char* name : kNumberNames<Options>) {
      *number++ = number_named(name).template as<float>();
    }
    for (std::size_t i = 0; i < Names<Options>::kBuffers.size(); ++i) {
      const auto buffer = unused.extract(fmt::format("{}.{}", index, Names<Options>::kBuffers[i]));
      if (!buffer) continue;
      require_shape_of(parameter, buffer.mapped(), buffer.key());
      states[index].buffers[i] = clone(buffer.mapped().detach().to(parameter.device()).to(parameter.dtype()));
    }
  }
  if (!unused.empty()) {
    fail(ErrorKind::Value, "{} over {} parameters has no \"{}\"", Names<Options>::kOptimizer, states.size(),
         unused.begin()->first);
  }
  states_ = std::move(states);
}

template class Elementwise<SGDOptions>;
template class Elementwise<AdamOptions>;
template class Elementwise<AdamWOptions>;
template class Elementwise<SparseAdamOptions>;
template class Elementwise<RMSpropOptions>;
template class Elementwise<AdagradOptions>;
template class Elementwise<AdadeltaOptions>;
template class Elementwise<AdamaxOptions>;
template class Elementwise<NAdamOptions>;
template class Elementwise<RAdamOptions>;
template class Elementwise<RpropOptions>;
template class Elementwise<ASGDOptions>;
template class Elementwise<AdafactorOptions>;
template class Elementwise<MuonOptions>;

}  // namespace detail
}  // namespace treadle::optim
