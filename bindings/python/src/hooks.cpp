#include "hooks.hpp"

#include "autograd/after_backward.hpp"
#include "core/fail.hpp"
#include "core_types.hpp"
#include "door/door.hpp"
#include "tensor/impl.hpp"
#include "treadle/autograd.hpp"

namespace treadle::python {
namespace {

struct PythonHook {
  Tensor operator()(const Tensor& gradient) const {
    const nb::object result = nb::handle(function.get())(gradient);
    return result.is_none() ? Tensor() : to_tensor(result);
  }

  std::shared_ptr<PyObject> function;
};

template <auto kRegister>
nb::object register_hook(const Tensor& tensor, nb::handle hook) {
  const std::function<void()> remove = kRegister(tensor, PythonHook{keep_alive(hook)});
  return nb::cpp_function([remove] { remove(); });
}

/// Null unless `node` has observers, and only one tensor leads to it.
tape::Observers* own_observers(const Ref<tape::Node>& node) {
  return node && node->unique() ? node->observers.get() : nullptr;
}

/// Of the tensor's derivative and of its sink, if this handle is the only way to them.
std::array<tape::Observers*, 2> own_observers(const Tensor& tensor) {
  if (!tensor.defined() || !impl(tensor).unique()) return {};
  return {own_observers(impl(tensor).history.node), own_observers(impl(tensor).sink)};
}

/// Assigning an empty table is how programs remove hooks whose handles they have lost.
void replace_hooks(const Tensor& tensor, nb::handle table) {
  if (nb::bool_(table)) fail(ErrorKind::NotImplemented, "_backward_hooks can only be emptied; use register_hook");
  const tape::Port port = tape::port_of(tensor);
  if (!port.node || !port.node->observers) return;
  for (const auto& hook : std::vector(port.node->observers->hooks)) {
    if (hook->output == port.output && hook->function.target<PythonHook>()) hook->function = nullptr;
  }
}

const Section kSection{[](nb::module_& module) {
  module.attr("Tensor").attr("_backward_hooks") = nb::handle(reinterpret_cast<PyObject*>(&PyProperty_Type))(
      nb::none(), nb::cpp_function(replace_hooks, nb::arg(), nb::arg().none()));
  module.def("register_hook", register_hook<autograd::register_hook>);
  module.def("register_accumulation_hook", register_hook<autograd::register_accumulation_hook>);
  module.def("after_walk", [](nb::handle callback) {
    autograd::after_walk([kept = keep_alive(callback)] { nb::handle(kept.get())(); });
  });
  module.def("drop_hook", [](const Tensor& tensor) { door::call("dropped_hook_", {tensor}); });
  module.def("shares_storage", [](const Tensor& a, const Tensor& b) { return impl(a).storage == impl(b).storage; });
}};

}  // namespace

int visit_hooks(const Tensor& tensor, visitproc visit, void* arg) {
  for (const tape::Observers* observers : own_observers(tensor)) {
    if (!observers) continue;
    for (const auto& hook : observers->hooks) {
      if (const auto* own = hook->function.target<PythonHook>()) Py_VISIT(own->function.get());
    }
  }
  return 0;
}

void clear_hooks(const Tensor& tensor) {
  for (tape::Observers* observers : own_observers(tensor)) {
    // A hook's destructor may run any code, so the list is emptied first.
    if (observers) std::exchange(observers->hooks, {});
  }
}

}  // namespace treadle::python
