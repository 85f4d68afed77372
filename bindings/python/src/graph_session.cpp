#include <nanobind/stl/map.h>

#include <algorithm>
#include <cstring>

#include "array_view.hpp"
#include "core/fail.hpp"
#include "core_types.hpp"
#include "files.hpp"
#include "graph.hpp"
#include "program.hpp"
#include "tensor/host.hpp"
#include "treadle/ops/creation.hpp"

// Running static graphs: feeds from NumPy, and fetches to it.

namespace treadle::python {
namespace {

using namespace nb::literals;
using graph::Saver;
using graph::Session;
using graph::Symbol;
using graph::Symbols;

/// The parts of NumPy that every run uses. They are never freed.
struct NumPy {
  static const NumPy& get() {
    // Not a guarded static: the import lets go of the GIL, and a second thread would wait while it holds that.
    static const NumPy* numpy = nullptr;
    if (!numpy) numpy = new NumPy(nb::module_::import_("numpy"));
    return *numpy;
  }

  explicit NumPy(const nb::module_& module)
      : ndarray(module.attr("ndarray")), asarray(module.attr("asarray")), empty(module.attr("empty")) {
    for (int i = 0; i < kDTypeCount; ++i) dtypes[i] = module.attr("dtype")(to_string(nearest(static_cast<DType>(i))));
  }

  static DType nearest(DType dtype) { return dtype == DType::BFloat16 || is_float8(dtype) ? DType::Float32 : dtype; }

  nb::object ndarray, asarray, empty;
  nb::object dtypes[kDTypeCount];
};

/// Where NumPy's usual dtype meets the graph's, one pass both converts and copies.
Tensor narrowed(const ArrayView& view) {
  Tensor result = uninitialized(view.shape(), DType::Float32, kCpu);
  auto* __restrict to = reinterpret_cast<float*>(Computed(result).data());
  const auto* __restrict from = static_cast<const double*>(view.buffer.buf);
  constexpr int64_t kBlock = 16;  // a loop of a fixed length is vectorised at any level of optimisation
  int64_t left = result.numel();
  for (; left >= kBlock; left -= kBlock, from += kBlock, to += kBlock) {
    for (int64_t i = 0; i < kBlock; ++i) to[i] = static_cast<float>(from[i]);
  }
  std::transform(from, from + left, to, [](double value) { return static_cast<float>(value); });
  return result;
}

Tensor fed_value(const Symbol& symbol, nb::handle value) {
  if (const Tensor* tensor = as_tensor(value)) return *tensor;
  const NumPy& numpy = NumPy::get();
  const DType dtype = NumPy::nearest(symbol.dtype());
  try {
    if (dtype == DType::Float32 && value.type().is(numpy.ndarray)) {
      const ArrayView view(value, PyBUF_RECORDS_RO);
      if (std::strcmp(view.buffer.format, "d") == 0 && PyBuffer_IsContiguous(&view.buffer, 'C')) return narrowed(view);
    }
    const ArrayView view(numpy.asarray(value, numpy.dtypes[static_cast<int>(dtype)], "C"), PyBUF_C_CONTIGUOUS);
    return from_host(view.buffer.buf, view.shape(), dtype);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    fail(error.matches(PyExc_ValueError) ? ErrorKind::Value : ErrorKind::Type,
         "Cannot feed this {} for Tensor '{}': {}", Py_TYPE(value.ptr())->tp_name, symbol.name(),
         nb::str(error.value()).c_str());
  }
}

/// `pairs` has tuples of a symbol and its value.
graph::Feeds feeds_from(const nb::list& pairs) {
  graph::Feeds feeds;
  feeds.reserve(pairs.size());
  for (const nb::handle pair : pairs) {
    const auto items = nb::cast<nb::tuple>(pair);
    const auto& symbol = nb::cast<const Symbol&>(items[0]);
    feeds.emplace_back(symbol, fed_value(symbol, items[1]));
  }
  return feeds;
}

nb::list run(const Session& session, const Symbols& fetches, const nb::list& feeds) {
  nb::list values;
  for (const graph::Fetched& value : session.run(fetches, feeds_from(feeds))) {
    if (const auto* text = std::get_if<std::string>(&value)) {
      values.append(nb::bytes(text->data(), text->size()));
    } else {
      values.append(std::holds_alternative<Tensor>(value) ? to_numpy_value(std::get<Tensor>(value)) : nb::none());
    }
  }
  return values;
}

nb::list wrap_paths(const std::vector<std::string>& paths) {
  nb::list names;
  for (const std::string& path : paths) names.append(wrap_path(path));
  return names;
}

void translate_failure(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const graph::Failure& failure) {
    constexpr const char* kClasses[] = {"InvalidArgumentError", "FailedPreconditionError", "NotFoundError",
                                        "UnimplementedError", "ResourceExhaustedError"};
    const nb::object type =
        nb::module_::import_("treadle.graph.errors").attr(kClasses[static_cast<int>(failure.code())]);
    const char* text = failure.what();
    const nb::object message = owned(PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "replace"));
    PyErr_SetObject(type.ptr(), type(nb::none(), nb::none(), message).ptr());
  }
}

}  // namespace

nb::object to_numpy_value(const Tensor& tensor) {
  const NumPy& numpy = NumPy::get();
  const nb::object array = numpy.empty(wrap_size(tensor.shape()), numpy.dtypes[static_cast<int>(tensor.dtype())]);
  tensor.read(ArrayView(array, PyBUF_WRITABLE).buffer.buf, NumPy::nearest(tensor.dtype()));
  return tensor.dim() == 0 ? nb::object(array[nb::tuple()]) : array;
}

void define_graph_sessions(nb::module_& module) {
  nb::register_exception_translator(translate_failure);
  nb::class_<graph::DeviceAttributes>(module, "DeviceAttributes")
      .def_ro("name", &graph::DeviceAttributes::name)
      .def_ro("device_type", &graph::DeviceAttributes::device_type)
      .def_ro("memory_limit_bytes", &graph::DeviceAttributes::memory_limit_bytes);
  nb::class_<Session>(module, "Session")
      .def(
          "__init__",
          [](Session* self, const graph::Graph& graph, std::string target, bool is_soft, bool logs,
             std::optional<int> gpu_count) {
            new (self) Session(graph, {std::move(target), is_soft, logs, gpu_count});
          },
          "graph"_a, "target"_a, "allow_soft_placement"_a, "log_device_placement"_a, "gpu_count"_a.none())
      .def("run", run)
      .def("load", [](const Session& self, const nb::list& values) { self.load(feeds_from(values)); })
      .def("to_program",
           [](const Session& self, const Symbols& inputs, const Symbols& outputs, const nb::list& fixed) {
             return wrap(self.to_program(inputs, outputs, feeds_from(fixed)));
           })
      .def("list_devices", &Session::list_devices)
      .def("close", &Session::close);
  nb::class_<Saver>(module, "Saver")
      .def(nb::init<std::map<std::string, Symbol>, int>())
      .def(
          "save",
          [](Saver& self, const Session& session, const nb::bytes& path, std::optional<int64_t> step) {
            return wrap_path(self.save(session, to_path(path), step));
          },
          "session"_a, "path"_a, "step"_a.none())
      .def("restore", [](const Saver& self, const Session& session,
                         const nb::bytes& path) { self.restore(session, to_path(path)); })
      .def_prop_ro("last_checkpoints", [](const Saver& self) { return wrap_paths(self.last_checkpoints()); });
  module.def("list_checkpoints",
             [](const nb::bytes& folder) { return wrap_paths(graph::list_checkpoints(to_path(folder))); });
}

}  // namespace treadle::python
