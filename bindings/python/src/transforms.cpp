// What `treadle.func` and `treadle.autograd.graph` are made of.

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "autograd/forward_mode.hpp"
#include "core/fail.hpp"
#include "core_types.hpp"
#include "engine/op_call.hpp"
#include "tensor/batching.hpp"
#include "tensor/impl.hpp"
#include "tensor/saved_hooks.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;

Randomness to_randomness(std::string_view name) {
  if (name == "error") return Randomness::Error;
  if (name == "same") return Randomness::Same;
  if (name != "different") fail("vmap: `randomness` must be 'error', 'same' or 'different', not '{}'", name);
  return Randomness::Different;
}

void push_hooks(nb::handle pack) {
  if (pack.is_none()) return tape::push_saved_hooks(nullptr);
  tape::push_saved_hooks([kept = keep_alive(pack)](const Tensor& tensor) -> tape::Unpack {
    return
        [unpack = keep_alive(nb::handle(kept.get())(tensor))] { return Tensor(to_tensor(nb::handle(unpack.get())())); };
  });
}

const Section kSection{[](nb::module_& module) {
  nb::class_<Level>(module, "Level", "A call of vmap, which lasts until it is closed.")
      .def("__init__",
           [](Level* self, int64_t size, std::string_view randomness) {
             new (self) Level(open_level(size, to_randomness(randomness)));
           })
      .def("varies", [](Level self, const Tensor& x) { return std::ranges::count(levels_of(x), self) > 0; })
      .def("close", [](Level /*self*/) { close_level(); })
      .def("batch",
           [](Level self, const Tensor& x, int64_t dim) {
             const OpCall call("vmap");
             return batch_along(x, dim, self);
           })
      .def("stack", [](Level self, const Tensor& x, int64_t dim) {
        const OpCall call("vmap");
        return stack_examples(x, dim, self);
      });
  module.def("has_other_leaves", autograd::has_other_leaves);
  module.def("tangents_of",
             [](const Tensors& outputs, const Tensors& inputs, const Tensors& tangents, bool create_graph) {
               return wrap_all(autograd::tangents_of(outputs, inputs, tangents, create_graph));
             });
  module.def("count_forward_levels", [](int change) { return autograd::forward_levels += change; });
  module.def("is_transposing", [] { return autograd::is_transposing; });
  module.def("snapshot", snapshot);
  module.def("push_saved_hooks", push_hooks, "pack"_a.none());
  module.def("pop_saved_hooks", tape::pop_saved_hooks);
}};

}  // namespace
}  // namespace treadle::python
