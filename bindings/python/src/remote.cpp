#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "core_types.hpp"
#include "remote/library.hpp"

// What `treadle.remote` is built on.

namespace treadle::python {
namespace {

using namespace nb::literals;

const Section kSection{[](nb::module_& module) {
  module.def(
      "remote_connect",
      [](const std::string& address, const std::string& token, const std::string& ca_file,
         std::optional<double> timeout) {
        nb::list devices;
        for (const Device device : remote::connect(address, {token, ca_file, timeout})) devices.append(wrap(device));
        return devices;
      },
      "address"_a, "token"_a, "ca_file"_a, "timeout"_a.none());
  module.def("remote_origin", [](nb::handle device) {
    const remote::Origin origin = remote::origin(to_device(device));
    return nb::make_tuple(origin.address, origin.device);
  });
  module.def("remote_traffic", [](nb::handle device) {
    const remote::Traffic traffic = remote::library().traffic(remote::index_of(to_device(device)));
    nb::dict named;
    named["messages"] = traffic.messages;
    named["bytes"] = traffic.bytes;
    named["waits"] = traffic.waits;
    return named;
  });
}};

}  // namespace
}  // namespace treadle::python
