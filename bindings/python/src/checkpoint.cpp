#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "binding.hpp"
#include "checkpoint/format.hpp"
#include "checkpoint/json.hpp"
#include "checkpoint/safetensors.hpp"
#include "checkpoint/sharing.hpp"
#include "core/fail.hpp"
#include "files.hpp"

// What `treadle.serialization` is built on. The types that have a label are Python's business: `describe(object)` gives
// an object's label and the value that stands for it, and `rebuild(label, value)` undoes that.

namespace treadle::python {
namespace {

class StateReader {
 public:
  explicit StateReader(nb::handle describe) : describe_(describe) {}

  State convert(nb::handle object, int depth = 0) {
    // Also how a container that holds itself ends.
    if (depth > checkpoint::kMaxNesting) {
      PyErr_Format(PyExc_RecursionError, "lists and dicts nested more than %d deep", checkpoint::kMaxNesting);
      throw nb::python_error();
    }
    if (object.is_none() || PyBool_Check(object.ptr()) || PyFloat_CheckExact(object.ptr()))
      return convert_value(object, depth);
    if (int64_t integer = 0; PyLong_CheckExact(object.ptr()) && nb::try_cast(object, integer)) return integer;
    const nb::object described = describe_(object);
    return convert_value(described[1], depth).labelled(nb::cast<std::string>(described[0]));
  }

 private:
  State convert_value(const nb::handle value, int depth) {
    if (value.is_none()) return {};
    if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
    if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
    if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
    if (nb::isinstance<nb::bytes>(value)) {
      const auto bytes = nb::borrow<nb::bytes>(value);
      return State::Bytes{{bytes.c_str(), bytes.size()}};
    }
    if (nb::isinstance<nb::list>(value)) {
      count_items(value);
      State::List items;
      for (const nb::handle item : nb::iter(value)) items.push_back(convert(item, depth + 1));
      return items;
    }
    if (nb::isinstance<nb::dict>(value)) {
      count_items(value);
      State::Dict items;
      for (const nb::handle item : nb::iter(value.attr("items")()))
        items.emplace_back(convert(item[0], depth + 1), convert(item[1], depth + 1));
      return items;
    }
    if (const Tensor* tensor = as_tensor(value)) return *tensor;
    if (const auto dtype = as_dtype(value)) return *dtype;
    return nb::cast<Device>(value);
  }

  /// The writer would refuse these too, but only after all had been converted.
  void count_items(nb::handle container) {
    items_ += static_cast<int64_t>(nb::len(container));
    if (items_ > json::kMaxValues)
      fail("save: the state has more than {} values, which is the limit; keep long lists in tensors", json::kMaxValues);
  }

  nb::handle describe_;
  int64_t items_ = 0;
};

nb::object to_python(const State& state, nb::handle rebuild);

nb::object value_to_python(const State& state, nb::handle rebuild) {
  if (state.is<bool>()) return nb::bool_(state.as<bool>());
  if (state.is<int64_t>()) return nb::int_(state.as<int64_t>());
  if (state.is<double>()) return nb::float_(state.as<double>());
  if (state.is<std::string>()) return nb::cast(state.as<std::string>());
  if (state.is<DType>()) return wrap(state.as<DType>());
  if (state.is<Device>()) return wrap(state.as<Device>());
  if (state.is<Tensor>()) return wrap(state.as<Tensor>());
  if (state.is<State::Bytes>()) {
    const std::string& bytes = state.as<State::Bytes>().data;
    return nb::bytes(bytes.data(), bytes.size());
  }
  if (state.is<State::List>()) {
    nb::list items;
    for (const State& item : state.as<State::List>()) items.append(to_python(item, rebuild));
    return items;
  }
  if (state.is<State::Dict>()) {
    nb::dict items;
    for (const auto& [key, value] : state.as<State::Dict>()) items[to_python(key, rebuild)] = to_python(value, rebuild);
    return items;
  }
  return nb::none();
}

nb::object to_python(const State& state, nb::handle rebuild) {
  const nb::object value = value_to_python(state, rebuild);
  return state.label().empty() ? value : rebuild(state.label(), value);
}

Shape to_shape(const std::vector<int64_t>& sizes) { return {sizes.begin(), sizes.end()}; }

const Section kSection{[](nb::module_& module) {
  module.def(
      "save_to_path",
      [](nb::handle object, const nb::bytes& path, nb::handle describe) {
        save(StateReader(describe).convert(object), to_path(path));
      },
      nb::arg().none(), nb::arg(), nb::arg());
  module.def(
      "save_to_file",
      [](nb::handle object, nb::handle file, nb::handle describe) {
        checkpoint::write(StateReader(describe).convert(object), python_sink(file));
      },
      nb::arg().none(), nb::arg(), nb::arg());
  module.def("load_from_file", [](nb::handle file, int64_t size, bool is_whole_file, const std::string& name,
                                  nb::handle place, nb::handle rebuild) {
    const auto placement = [place](const Tensor& tensor, const std::string& origin) {
      return nb::cast<Tensor>(place(tensor, origin));
    };
    return to_python(checkpoint::read(python_source(file, size, is_whole_file), name, placement), rebuild);
  });
  module.def("read_tensor", [](nb::handle file, int64_t size, int64_t count, DType dtype) {
    return safetensors::read_tensor(python_source(file, size, false), {count}, dtype);
  });
  module.def("checked_view", [](const Tensor& elements, const std::vector<int64_t>& shape,
                                const std::vector<int64_t>& strides, int64_t offset) {
    return checkpoint::checked_view(elements, {to_shape(shape), to_shape(strides), offset});
  });
}};

}  // namespace

}  // namespace treadle::python
