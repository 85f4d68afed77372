#include "treadle/distributed.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "binding.hpp"
#include "distributed/launcher.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;
using distributed::DataParallel;
using distributed::ReduceOp;

/// Sets the variables that scripts written for `torchrun` read, unless they are set.
void export_place(const distributed::Place& place) {
  const nb::object set_default = nb::module_::import_("os").attr("environ").attr("setdefault");
  for (const auto& [name, number] :
       {std::pair("RANK", place.rank), std::pair("WORLD_SIZE", place.size), std::pair("LOCAL_RANK", place.local_rank),
        std::pair("LOCAL_WORLD_SIZE", place.local_size)}) {
    set_default(name, nb::str(nb::int_(number)));
  }
}

void init_process_group(bool use_nccl, std::optional<double> seconds) {
  distributed::Options options{.use_nccl = use_nccl};
  if (seconds) options.timeout = std::chrono::duration<double>(*seconds);
  distributed::init_process_group(options);
  if (!distributed::launched_place()) export_place({});
}

const Section kSection{[](nb::module_& parent) {
  // On import, since scripts look for RANK to decide whether to start a group.
  if (const auto place = distributed::launched_place()) export_place(*place);

  nb::module_ module = parent.def_submodule("distributed");
  module.def("init_process_group", init_process_group, "use_nccl"_a, "seconds"_a.none());
  module.def("destroy_process_group", distributed::destroy_process_group);
  module.def("is_initialized", distributed::is_initialized);
  module.def("get_rank", distributed::get_rank);
  module.def("get_world_size", distributed::get_world_size);
  module.def("get_local_rank", distributed::get_local_rank);
  module.def("barrier", distributed::barrier);
  module.def("all_reduce", [](const Tensor& x, int op) { distributed::all_reduce(x, static_cast<ReduceOp>(op)); });
  module.def("broadcast", distributed::broadcast);
  module.def("all_gather", distributed::all_gather);
  nb::class_<DataParallel>(module, "DataParallel")
      .def("__init__",
           [](DataParallel* self, const Tensors& parameters, Tensors buffers, bool init_sync, int64_t bucket_bytes) {
             new (self)
                 DataParallel(parameters, std::move(buffers), {.init_sync = init_sync, .bucket_bytes = bucket_bytes});
           })
      .def("track", &DataParallel::track)
      .def_prop_rw("syncs", &DataParallel::syncs, &DataParallel::set_sync);
}};

}  // namespace
}  // namespace treadle::python
