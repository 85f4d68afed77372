#include "treadle/profiler.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "core_types.hpp"
#include "files.hpp"

namespace treadle::python {
namespace {

using profiler::Event;
using profiler::Report;

/// The fields of treadle.profiler.Event.
nb::tuple fields_of(const Event& event, int64_t count) {
  constexpr const char* kKinds[] = {"kernel", "transfer", "flush", "compile", "label"};
  return nb::make_tuple(kKinds[static_cast<int>(event.kind)], event.name, event.detail, event.device, count,
                        static_cast<double>(event.start) / 1e3, static_cast<double>(event.duration) / 1e3, event.bytes,
                        event.flops);
}

const Section kSection{[](nb::module_& module) {
  nb::class_<Report>(module, "ProfileReport")
      .def("events",
           [](const Report& report) {
             nb::list all;
             for (const Event& event : report.events) all.append(fields_of(event, 1));
             return all;
           })
      .def("totals",
           [](const Report& report) {
             nb::list all;
             for (const auto& [sum, count] : report.totals()) all.append(fields_of(sum, count));
             return all;
           })
      .def(
          "busy_share",
          [](const Report& report, nb::handle device) {
            return device.is_none() ? report.busy_share() : report.busy_share(to_device(device));
          },
          nb::arg("device").none())
      .def("bound_by", &Report::bound_by)
      .def("verdict", &Report::verdict)
      .def("table", &Report::table)
      .def("export_chrome_trace",
           [](const Report& report, const nb::bytes& path) { report.export_chrome_trace(to_path(path)); });
  nb::class_<profiler::Profile>(module, "Profile").def(nb::init()).def("stop", &profiler::Profile::stop);
  nb::class_<profiler::Label>(module, "ProfileLabel").def(nb::init<std::string>());
}};

}  // namespace
}  // namespace treadle::python
