#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "files.hpp"
#include "onnx/model.hpp"
#include "program.hpp"

namespace treadle::python {
namespace {

using onnx::Options;

/// `file` is a path as bytes, or a binary file object.
void save(nb::handle program, nb::handle file, Tensors examples, std::vector<std::string> input_names,
          std::vector<std::string> output_names, decltype(Options::dynamic_axes) dynamic_axes, int opset) {
  const Options options{std::move(examples), std::move(input_names), std::move(output_names), std::move(dynamic_axes),
                        opset};
  if (nb::isinstance<nb::bytes>(file)) {
    onnx::save(to_program(program), to_path(nb::borrow<nb::bytes>(file)), options);
  } else {
    onnx::save(to_program(program), python_sink(file), options);
  }
}

const Section kSection{[](nb::module_& module) {
  module.def("save_onnx", save);
  module.attr("oldest_onnx_opset") = onnx::kOldestOpset;
}};

}  // namespace
}  // namespace treadle::python
