#include "treadle/distributed.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <filesystem>

#include "binding.hpp"
#include "core/environment.hpp"
#include "distributed/launcher.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;
using distributed::DataParallel;
using distributed::Group;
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

void init_process_group(bool use_nccl, std::optional<double> seconds, std::string host, std::optional<int> port,
                        std::optional<int> rank, std::optional<int> world_size) {
  distributed::Options options{
      .use_nccl = use_nccl, .host = std::move(host), .port = port, .rank = rank, .world_size = world_size};
  if (seconds) options.timeout = std::chrono::duration<double>(*seconds);
  distributed::init_process_group(options);
  if (distributed::get_world_size() == 1) export_place({});
}

Tensors or_undefined(const nb::list& tensors) {
  Tensors all;
  for (const nb::handle each : tensors) all.push_back(each.is_none() ? Tensor() : nb::cast<Tensor>(each));
  return all;
}

const Section kSection{[](nb::module_& parent) {
  // On import, since scripts look for RANK to decide whether to start a group.
  if (const auto place = distributed::launched_place()) export_place(*place);

  nb::module_ module = parent.def_submodule("distributed");
  nb::class_<Group>(module, "Group").def(nb::init<>());
  nb::class_<distributed::Request>(module, "Request").def("wait", &distributed::Request::wait);
  module.def("init_process_group", init_process_group, "use_nccl"_a, "seconds"_a.none(), "host"_a, "port"_a.none(),
             "rank"_a.none(), "world_size"_a.none());
  module.def("is_under_mpirun", [] { return distributed::launched_place().has_value(); });
  module.def("has_library", [](const std::string& name) { return std::filesystem::exists(own_library(name)); });
  module.def("new_group", distributed::new_group);
  module.def("destroy_process_group", distributed::destroy_process_group);
  module.def("is_initialized", distributed::is_initialized);
  module.def("get_rank", distributed::get_rank);
  module.def("get_world_size", distributed::get_world_size);
  module.def("get_local_rank", distributed::get_local_rank);
  module.def("barrier", distributed::barrier);
  module.def("all_reduce", [](const Tensor& x, int op, const Group& group) {
    distributed::all_reduce(x, static_cast<ReduceOp>(op), group);
  });
  module.def("broadcast", distributed::broadcast);
  module.def("all_gather", distributed::all_gather);
  module.def("all_to_all", [](const nb::list& outputs, const nb::list& inputs, const Group& group) {
    distributed::all_to_all(or_undefined(outputs), or_undefined(inputs), group);
  });
  module.def("isend", distributed::isend);
  module.def("irecv", distributed::irecv);
  module.def(
      "batch_norm", [](const Tensor& input, const nb::list& state, double momentum, double eps, const Group& group) {
        const Tensors each = or_undefined(state);
        return distributed::batch_norm(input, each.at(0), each.at(1), each.at(2), each.at(3), momentum, eps, group);
      });
  nb::class_<DataParallel>(module, "DataParallel")
      .def("__init__",
           [](DataParallel* self, const Tensors& parameters, Tensors buffers, bool init_sync, int64_t bucket_bytes,
              const Group& group) {
             new (self) DataParallel(parameters, std::move(buffers),
                                     {.init_sync = init_sync, .bucket_bytes = bucket_bytes, .group = group});
           })
      .def("track", &DataParallel::track)
      .def_prop_rw("syncs", &DataParallel::syncs, &DataParallel::set_sync);
}};

}  // namespace
}  // namespace treadle::python
