#include "program.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "checkpoint/json.hpp"
#include "core/fail.hpp"
#include "files.hpp"
#include "program/file.hpp"
#include "treadle/ops/creation.hpp"

// `_C.Program`, which `treadle.jit.Program` wraps in a module.

namespace treadle::python {
namespace {

using jit::Program;
using program::Code;
using program::Nesting;

nb::object program_class() { return nb::module_::import_("treadle.jit._program").attr("Program"); }

const char* kind_name(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

/// Collects the tensors of a call's arguments, which must be nested as the examples were.
class Flattener {
 public:
  explicit Flattener(const Code& code) : code_(code) {}

  Tensors flatten(const nb::tuple& positional, const nb::dict& keywords) && {
    const std::vector<Nesting>& expected = code_.input_nesting.items;
    if (positional.size() > expected.size() || (keywords.size() == 0 && positional.size() < expected.size())) {
      fail(ErrorKind::Type, "{} takes {} argument{}, but got {}", code_.name, expected.size(),
           expected.size() == 1 ? "" : "s", positional.size() + keywords.size());
    }
    for (; argument_ < positional.size(); ++argument_) add(nb::object(positional[argument_]), expected[argument_]);
    if (keywords.size() > 0) add_keywords(keywords);
    return std::move(tensors_);
  }

 private:
  /// A keyword names an argument, such as "batch", or one tensor in it, such as "batch.ids".
  void add_keywords(const nb::dict& keywords) {
    std::vector<std::string> names;
    names.reserve(code_.inputs.size());
    for (std::size_t i = 0; i < tensors_.size(); ++i) names.push_back(code_.inputs[i].name);
    for (const auto [key, value] : keywords) {
      const auto name = nb::cast<std::string>(key);
      const Nesting* nesting = find_argument(name);
      if (!nesting && value.is_none()) continue;
      if (!nesting && !as_tensor(value)) fail(ErrorKind::Type, "{} has no argument '{}'", code_.name, name);
      const std::size_t before = tensors_.size();
      add(value, nesting ? *nesting : Nesting());
      for (std::size_t i = 0; i < tensors_.size() - before; ++i)
        names.push_back(nesting ? code_.inputs[first_input_ + i].name : name);
    }
    const std::vector<std::size_t> places = jit::places_of_inputs(code_, names);
    const Tensors given = tensors_;
    for (std::size_t i = 0; i < given.size(); ++i) tensors_[places[i]] = given[i];
  }

  const Nesting* find_argument(const std::string& name) {
    first_input_ = 0;
    for (argument_ = 0; argument_ < code_.input_nesting.items.size(); ++argument_) {
      const Nesting& nesting = code_.input_nesting.items[argument_];
      const std::size_t count = program::count_leaves(nesting);
      const std::string first = count > 0 ? code_.inputs[first_input_].name : "";
      if (nesting.kind == Nesting::Kind::Leaf ? first == name : first.starts_with(name + '.')) return &nesting;
      first_input_ += count;
    }
    return nullptr;
  }

  void add(nb::handle object, const Nesting& nesting) {
    switch (nesting.kind) {
      case Nesting::Kind::Leaf:
        if (!as_tensor(object)) refuse("a tensor", kind_name(object));
        return tensors_.push_back(*as_tensor(object));
      case Nesting::Kind::None:
        if (!object.is_none()) refuse("None", kind_name(object));
        return;
      case Nesting::Kind::Dict:
        if (!nb::hasattr(object, "keys")) refuse("a dict", kind_name(object));
        check_length(object, nesting);
        for (std::size_t i = 0; i < nesting.items.size(); ++i) {
          const nb::object key = nb::cast(nesting.keys[i]);
          if (!nb::bool_(object.attr("__contains__")(key)))
            refuse(fmt::format("the key '{}'", nesting.keys[i]), "others");
          add(nb::object(object[key]), nesting.items[i]);
        }
        return;
      default:
        if (!PyTuple_Check(object.ptr()) && !PyList_Check(object.ptr())) refuse("a tuple or a list", kind_name(object));
        check_length(object, nesting);
        for (std::size_t i = 0; i < nesting.items.size(); ++i) add(nb::object(object[i]), nesting.items[i]);
    }
  }

  void check_length(nb::handle container, const Nesting& nesting) const {
    if (nb::len(container) != nesting.items.size())
      refuse(fmt::format("{} items", nesting.items.size()), std::to_string(nb::len(container)));
  }

  [[noreturn]] void refuse(std::string_view expected, std::string_view found) const {
    fail(ErrorKind::Type, "{}: argument {} is not as it was traced: expected {}, but got {}", code_.name, argument_ + 1,
         expected, found);
  }

  const Code& code_;
  Tensors tensors_;
  std::size_t argument_ = 0;
  /// The first of the inputs in that argument, if a keyword gave it.
  std::size_t first_input_ = 0;
};

nb::object nest(const Nesting& nesting, const Tensor*& next) {
  if (nesting.kind == Nesting::Kind::Leaf) return wrap(*next++);
  if (nesting.kind == Nesting::Kind::None) return nb::none();
  if (nesting.kind == Nesting::Kind::Dict) {
    nb::dict members;
    for (std::size_t i = 0; i < nesting.items.size(); ++i)
      members[nb::cast(nesting.keys[i])] = nest(nesting.items[i], next);
    return members;
  }
  nb::list items;
  for (const Nesting& item : nesting.items) items.append(nest(item, next));
  return nesting.kind == Nesting::Kind::List ? nb::object(items) : nb::tuple(items);
}

nb::object call(const Program& program, const nb::tuple& positional, const nb::dict& keywords) {
  const Code& code = jit::code_of(program);
  const Tensors outputs = program.run(Flattener(code).flatten(positional, keywords));
  const Tensor* next = outputs.data();
  return nest(code.output_nesting, next);
}

void set_weights(Code& code, const Tensors& weights) {
  if (weights.size() != code.weights.size())
    fail("{} has {} weights, not {}", code.name, code.weights.size(), weights.size());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!weights[i].defined()) fail(ErrorKind::Type, "{} needs its weight '{}'", code.name, code.weights[i].name);
    code.weights[i].tensor = weights[i];
  }
}

/// `program`, but for `code`. No weight is moved.
Program with_code(const Program& program, Code code) {
  jit::detail::ProgramState state = jit::state_of(program);
  state.replay = program::Replay(std::move(code));
  return jit::program_with(std::move(state));
}

Program with_weights(const Program& program, const Tensors& weights) {
  const auto is_same = [](const Tensor& tensor, const program::Weight& weight) {
    return tensor.is_same(weight.tensor);
  };
  if (std::ranges::equal(weights, jit::code_of(program).weights, is_same)) return program;
  Code code = jit::code_of(program);
  set_weights(code, weights);
  return with_code(program, std::move(code));
}

/// Follows `Module._apply(convert)` with the program's device and the dtypes of its ports.
Program converted(const Program& program, const nb::callable& convert) {
  const auto probe = [&](DType dtype) {
    return nb::cast<Tensor>(convert(empty({0}, {.dtype = dtype, .device = jit::state_of(program).device})));
  };
  Code code = jit::code_of(program);
  for (auto* ports : {&code.inputs, &code.outputs}) {
    for (program::Port& port : *ports) port.dtype = is_integral(port.dtype) ? port.dtype : probe(port.dtype).dtype();
  }
  Program result = with_code(program, std::move(code));
  jit::state_of(result).device = probe(DType::Float32).device();
  return result;
}

/// The weights stay tensors, so that a pickle or a deep copy shares them with the module around the program.
nb::tuple get_state(const Program& program) {
  const Code& code = jit::code_of(program);
  const std::optional<DeviceType> origin = jit::state_of(program).origin;
  return nb::make_tuple(json::print(program::encode(code)), jit::weights_of(code), program.device(),
                        origin ? std::optional(Device(*origin)) : std::nullopt, program::kFileVersion);
}

void set_state(Program* self, const nb::tuple& state) {
  Code code = program::decode(json::parse(nb::cast<std::string>(state[0])));
  const int version = state.size() > 4 ? nb::cast<int>(state[4]) : 1;
  if (version > program::kFileVersion) fail("the program is of version {}, which a newer Treadle may read", version);
  if (version == 1) program::migrate_from_format_1(code);
  const auto weights = nb::cast<Tensors>(state[1]);
  set_weights(code, weights);
  new (self)
      Program(jit::make_program(std::move(code), weights.empty() ? nb::cast<Device>(state[2]) : weights[0].device()));
  jit::state_of(*self).origin = state[3].is_none() ? std::nullopt : std::optional(nb::cast<Device>(state[3]).type);
}

nb::list list_weights(const Program& program) {
  nb::list weights;
  for (const program::Weight& weight : jit::code_of(program).weights)
    weights.append(nb::make_tuple(weight.name, program::kRoleNames[static_cast<int>(weight.role)], weight.tensor));
  return weights;
}

std::vector<std::string> names_of(const std::vector<program::Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const program::Port& port : ports) names.push_back(port.name);
  return names;
}

const Section kSection{[](nb::module_& module) {
  nb::class_<Program>(module, "Program")
      .def("__call__", call)
      .def("__getstate__", get_state)
      .def("__setstate__", set_state)
      .def("__str__", [](const Program& self) { return to_string(self); })
      .def_prop_ro("name", [](const Program& self) { return jit::code_of(self).name; })
      .def_prop_ro("code", [](const Program& self) { return jit::show_code(jit::code_of(self)); })
      .def_prop_ro("device", &Program::device)
      .def_prop_ro("input_names", [](const Program& self) { return names_of(jit::code_of(self).inputs); })
      .def_prop_ro("output_names", [](const Program& self) { return names_of(jit::code_of(self).outputs); })
      .def("ordered",
           [](const Program& self, const nb::tuple& positional, const nb::dict& keywords) {
             return Flattener(jit::code_of(self)).flatten(positional, keywords);
           })
      .def("weights", list_weights)
      .def("with_weights", with_weights)
      .def("converted", converted)
      .def("save_to_path", [](const Program& self, const nb::bytes& path) { self.save(to_path(path)); })
      .def("save_to_file", [](const Program& self, nb::handle file) { program::write(self, python_sink(file)); });
  module.def(
      "load_program_from_path",
      [](const nb::bytes& path, std::optional<Device> device, bool mmap) {
        return jit::load(to_path(path), device, {mmap});
      },
      nb::arg(), nb::arg().none(), nb::arg());
  module.def(
      "load_program_from_file",
      [](nb::handle file, int64_t size, std::optional<Device> device) {
        return program::read(python_source(file, size, false), "the file object", device);
      },
      nb::arg(), nb::arg(), nb::arg().none());
}};

}  // namespace

nb::object wrap(Program program) { return program_class()(std::move(program)); }

Program to_program(nb::handle object) {
  if (!nb::isinstance(object, program_class()))
    fail(ErrorKind::Type, "expected a Program, but got {}", kind_name(object));
  return nb::cast<Program>(program_class().attr("_current")(object));
}

}  // namespace treadle::python
