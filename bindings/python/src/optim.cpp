#include "treadle/optim.hpp"

#include <algorithm>
#include <type_traits>

#include "core/fail.hpp"
#include "core_types.hpp"
#include "engine/op_call.hpp"
#include "optim/update.hpp"
#include "treadle/ops/creation.hpp"

// `treadle._C.optim`: the loops of `treadle.optim` over its `param_groups` and `state`, which are plain Python objects
// that a program may change at any time. A small model's whole step takes microseconds, so they are read from here.

namespace treadle::python {
namespace {

using namespace optim;

template <std::size_t N>
struct Name {
  constexpr Name(const char (&name)[N]) { std::copy_n(name, N, text); }
  char text[N];
};

/// A Python string that is made once, and so hashed once.
template <Name kName>
nb::handle key() {
  static const nb::handle string = PyUnicode_InternFromString(kName.text);
  return string;
}

/// `dict.get(key)`
nb::object find(nb::handle dict, nb::handle key) {
  if (!PyDict_Check(dict.ptr())) fail(ErrorKind::Type, "an optimizer's groups and states must be dicts");
  PyObject* value = PyDict_GetItemWithError(dict.ptr(), key.ptr());
  if (!value && PyErr_Occurred()) throw nb::python_error();
  return value ? nb::borrow(value) : nb::none();
}

/// Calls `visit` with each item of an iterable; it makes no iterator for a list.
template <class Visit>
void for_each(nb::handle items, const Visit& visit) {
  const nb::object sequence = owned(PySequence_Fast(items.ptr(), "an optimizer expected a list"));
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(sequence.ptr()); ++i) {
    visit(nb::borrow(PySequence_Fast_GET_ITEM(sequence.ptr(), i)));
  }
}

void convert(nb::handle object, Tensor& tensor) { tensor = to_tensor(object); }
void convert(nb::handle object, bool& flag) { flag = static_cast<bool>(nb::bool_(object)); }
void convert(nb::handle object, int64_t& count) { count = static_cast<int64_t>(nb::int_(object)); }
void convert(nb::handle object, double& number) {
  number = PyFloat_AsDouble(object.ptr());
  if (number == -1 && PyErr_Occurred()) throw nb::python_error();
}
void convert(nb::handle object, std::optional<int64_t>& count) { convert(object, count.emplace()); }
template <class T>
void convert(nb::handle object, std::vector<T>& items) {
  for_each(object, [&](nb::handle item) { convert(item, items.emplace_back()); });
}
void convert(nb::handle object, std::pair<std::optional<double>, double>& numbers) {
  if (nb::len(object) != 2) fail(ErrorKind::Value, "`eps` must be two numbers, but has {}", nb::len(object));
  if (const nb::object first = object[0]; !first.is_none()) convert(first, numbers.first.emplace());
  convert(nb::object(object[1]), numbers.second);
}

/// Reads `dict[kName]`. An entry that is absent, as in a checkpoint from before it existed, leaves `field` as it is.
template <Name kName, class Field>
void read(nb::handle dict, Field& field) {
  if (const nb::object value = find(dict, key<kName>()); !value.is_none()) convert(value, field);
}
template <Name kName, std::size_t N>
void read(nb::handle dict, std::array<double, N>& field) {
  std::vector<double> numbers;
  const nb::object value = find(dict, key<kName>());
  if (value.is_none()) return;
  convert(value, numbers);
  if (numbers.size() != N) {
    fail(ErrorKind::Value, "`{}` must be {} numbers, but has {}", std::string_view(kName.text),
         N == 2 ? "two" : "three", numbers.size());
  }
  std::ranges::copy(numbers, field.begin());
}

template <class Options>
Options options_of(nb::handle group) {
  Options options;
// An option's key is its name in C++.
#define READ_IF_PRESENT(option) \
  if constexpr (requires { options.option; }) read<#option>(group, options.option)
  READ_IF_PRESENT(alpha);
  READ_IF_PRESENT(amsgrad);
  READ_IF_PRESENT(beta2_decay);
  READ_IF_PRESENT(betas);
  READ_IF_PRESENT(centered);
  READ_IF_PRESENT(d);
  READ_IF_PRESENT(dampening);
  READ_IF_PRESENT(decoupled_weight_decay);
  READ_IF_PRESENT(eps);
  READ_IF_PRESENT(etas);
  READ_IF_PRESENT(history_size);
  READ_IF_PRESENT(initial_accumulator_value);
  READ_IF_PRESENT(lambd);
  READ_IF_PRESENT(lr);
  READ_IF_PRESENT(lr_decay);
  READ_IF_PRESENT(max_eval);
  READ_IF_PRESENT(max_iter);
  READ_IF_PRESENT(maximize);
  READ_IF_PRESENT(momentum);
  READ_IF_PRESENT(momentum_decay);
  READ_IF_PRESENT(nesterov);
  READ_IF_PRESENT(ns_coefficients);
  READ_IF_PRESENT(ns_steps);
  READ_IF_PRESENT(rho);
  READ_IF_PRESENT(step_sizes);
  READ_IF_PRESENT(t0);
  READ_IF_PRESENT(tolerance_change);
  READ_IF_PRESENT(tolerance_grad);
  READ_IF_PRESENT(weight_decay);
#undef READ_IF_PRESENT
  if constexpr (std::is_same_v<Options, MuonOptions>) {
    options.match_rms_adamw = find(group, key<"adjust_lr_fn">()).equal(key<"match_rms_adamw">());
  }
  return options;
}

/// PyTorch keeps the count of steps, and other numbers, in tensors on the CPU. These are set from the host, with no
/// kernel.
void store(nb::handle entries, nb::handle name, float number) {
  Tensor fresh = from_host(&number, {}, DType::Float32);
  const nb::object old = find(entries, name);
  if (const Tensor* tensor = as_tensor(old)) {
    tensor->set_data(fresh);
  } else {
    entries[name] = wrap(std::move(fresh));
  }
}

/// Updates a parameter whose state is the dict `entries`.
template <class Options>
void update(const Options& options, const Tensor& parameter, nb::handle entries) {
  constexpr std::size_t kCount = Names<Options>::kBuffers.size();
  static const auto keys = [] {
    std::array<nb::handle, kCount> strings;
    std::ranges::transform(Names<Options>::kBuffers, strings.begin(), PyUnicode_InternFromString);
    return strings;
  }();

  State state;
  std::array<bool, kCount> existed{};
  if (kCountsSteps<Options>) read<"step">(entries, state.step);
  for (float* number = state.numbers.data(); const char* name : kNumberNames<Options>) {
    if (state.step > 0) *number++ = static_cast<float>(static_cast<double>(nb::float_(nb::object(entries[name]))));
  }
  for (std::size_t i = 0; i < kCount; ++i) {
    const nb::object buffer = find(entries, keys[i]);
    existed[i] = !buffer.is_none();
    if (existed[i]) convert(buffer, state.buffers[i]);
  }
  update_parameter(options, parameter, state);
  if (kCountsSteps<Options>) store(entries, key<"step">(), static_cast<float>(state.step));
  for (const float* number = state.numbers.data(); const char* name : kNumberNames<Options>) {
    store(entries, nb::str(name), *number++);
  }
  for (std::size_t i = 0; i < kCount; ++i) {
    if (!existed[i] && state.buffers[i].defined()) entries[keys[i]] = wrap(state.buffers[i]);
  }
}

template <class Options>
void step(nb::handle groups, nb::handle states) {
  for_each(groups, [&](nb::handle group) {
    const auto options = options_of<Options>(group);
    bool is_stateless = false;
    if constexpr (std::is_same_v<Options, SGDOptions>) is_stateless = options.momentum == 0;
    for_each(find(group, key<"params">()), [&](nb::handle object) {
      const Tensor& parameter = to_tensor(object);
      if (!has_gradient(parameter)) return;
      if (is_stateless) {
        State none;
        update_parameter(options, parameter, none);
      } else {
        update(options, parameter, nb::object(states[object]));
      }
    });
  });
  flush();
}

void zero_grads(nb::handle groups, nb::handle set_to_none) {
  const bool drops = static_cast<bool>(nb::bool_(set_to_none));
  for_each(groups, [&](nb::handle group) {
    for_each(find(group, key<"params">()), [&](nb::handle object) { zero_grad(to_tensor(object), drops); });
  });
}

template <class T>
nb::list list_of(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(item);
  return list;
}

LBFGS lbfgs_of(nb::handle group) {
  Tensors parameters;
  read<"params">(group, parameters);
  auto options = options_of<LBFGSOptions>(group);
  options.strong_wolfe = !find(group, key<"line_search_fn">()).is_none();
  return LBFGS(std::move(parameters), options);
}

void step_lbfgs(nb::handle group, nb::handle entries, nb::handle closure) {
  const LBFGS optimizer = lbfgs_of(group);
  LBFGSState state;
  read<"func_evals">(entries, state.evaluations);
  read<"n_iter">(entries, state.iterations);
  read<"d">(entries, state.direction);
  read<"t">(entries, state.step_length);
  read<"old_dirs">(entries, state.gradient_changes);
  read<"old_stps">(entries, state.moves);
  read<"ro">(entries, state.inverse_curvatures);
  read<"H_diag">(entries, state.hessian_scale);
  read<"prev_flat_grad">(entries, state.gradient);
  update_all(optimizer.options, optimizer.parameters(), [&] { return Tensor(to_tensor(closure())); }, state);
  entries["func_evals"] = state.evaluations;
  entries["n_iter"] = state.iterations;
  entries["d"] = state.direction;
  entries["t"] = state.step_length;
  entries["old_dirs"] = list_of(state.gradient_changes);
  entries["old_stps"] = list_of(state.moves);
  entries["ro"] = list_of(state.inverse_curvatures);
  entries["H_diag"] = state.hessian_scale;
  entries["prev_flat_grad"] = state.gradient;
}

template <class Options>
void define_rule(nb::module_& parent) {
  parent.def_submodule(Names<Options>::kOptimizer)
      .def("check", [](nb::handle group) { check_options(options_of<Options>(group)); })
      .def("step", step<Options>);
}

const Section kSection{[](nb::module_& root) {
  nb::module_ m = root.def_submodule("optim");
  define_rule<SGDOptions>(m);
  define_rule<AdamOptions>(m);
  define_rule<AdamWOptions>(m);
  define_rule<SparseAdamOptions>(m);
  define_rule<RMSpropOptions>(m);
  define_rule<AdagradOptions>(m);
  define_rule<AdadeltaOptions>(m);
  define_rule<AdamaxOptions>(m);
  define_rule<NAdamOptions>(m);
  define_rule<RAdamOptions>(m);
  define_rule<RpropOptions>(m);
  define_rule<ASGDOptions>(m);
  define_rule<AdafactorOptions>(m);
  define_rule<MuonOptions>(m);
  m.def_submodule("LBFGS").def("check", [](nb::handle group) { lbfgs_of(group); }).def("step", step_lbfgs);
  m.def("zero_grad", zero_grads);
}};

}  // namespace
}  // namespace treadle::python
