#include <Python.h>
#include <structmember.h>

#include <algorithm>
#include <map>

#include "arguments.hpp"
#include "core/fail.hpp"
#include "core_types.hpp"
#include "engine/op_call.hpp"
#include "ops/mutation.hpp"
#include "overrides.hpp"
#include "program/trace_recorder.hpp"
#include "tracing.hpp"

// Turns the rows of the table of ops into Python's functions and methods.

namespace treadle::python {
namespace {

using table::Boxed;

/// All the rows that one Python name stands for.
struct Overloads {
  std::string name;
  std::string module;
  bool in_place = false;
  std::vector<Signature> signatures;
  /// The named tuple of the results, made on first use.
  nb::object result_type;
};

struct OpObject {
  PyObject header;
  vectorcallfunc call;
  Overloads* overloads;
};

Overloads& overloads_of(PyObject* self) { return *reinterpret_cast<OpObject*>(self)->overloads; }

/// `run` calls the op on `arguments`.
Tensor call_in_place(Arguments& arguments, const auto& run) {
  const auto* first = std::get_if<Tensor>(&arguments.boxed[0]);
  if (!first) fail(ErrorKind::Type, "an in-place op needs a tensor to write to");
  const Tensor target = *first;
  return target.update_([&](const Tensor& before) {
    for (Boxed& argument : arguments.boxed) {
      auto* tensor = std::get_if<Tensor>(&argument);
      if (tensor && tensor->is_same(target)) *tensor = before;
    }
    Tensor result = std::get<Tensor>(run());
    arguments.boxed.clear();
    return result;
  });
}

void store_in(nb::handle out, Boxed& result) {
  if (auto* tensor = std::get_if<Tensor>(&result)) {
    write_out(to_tensor(out), *tensor);
    *tensor = to_tensor(out);
    return;
  }
  auto* tensors = std::get_if<Tensors>(&result);
  if (!tensors || as_tensor(out) || nb::len(out) != tensors->size())
    fail(ErrorKind::Type, "`out` must hold one tensor for each result");
  for (std::size_t i = 0; i < tensors->size(); ++i) {
    const Tensor target = to_tensor(nb::object(out[i]));
    write_out(target, std::exchange((*tensors)[i], target));
  }
}

[[noreturn]] void explain_mismatch(const Overloads& overloads, const Call& call) {
  std::string causes;
  for (const Signature& signature : overloads.signatures) {
    Arguments arguments;
    std::string why;
    signature.match(call, overloads.signatures.size() == 1, arguments, &why);
    if (overloads.signatures.size() == 1) fail(ErrorKind::Type, "{}", why);
    causes += fmt::format("\n  {}{}: {}", overloads.name, signature.text(false), why);
  }
  fail(ErrorKind::Type, "the arguments fit none of its forms:{}", causes);
}

Boxed invoke(const Overloads& overloads, Arguments& arguments, const auto& run) {
  if (overloads.in_place || arguments.inplace) return call_in_place(arguments, run);
  Boxed result = run();
  if (arguments.out) store_in(arguments.out, result);
  return result;
}

nb::object dispatch(const Overloads& overloads, const Call& call, const table::Op*& chosen) {
  const OpCall op_call(overloads.name.c_str());
  for (const Signature& signature : overloads.signatures) {
    Arguments arguments;
    if (!signature.match(call, overloads.signatures.size() == 1, arguments, nullptr)) continue;
    chosen = &signature.op();
    return wrap_boxed(invoke(overloads, arguments, [&] {
      // A trace gets here only to test the first lines of the C++ ops.
      return is_tracing() ? chosen->call(arguments.boxed.data()) : door::call(*chosen, arguments.all());
    }));
  }
  explain_mismatch(overloads, call);
}

/// Also tells the tracer which of the numbers are sizes, which only Python knows.
nb::object dispatch_traced(const Overloads& overloads, const Call& call, const table::Op*& chosen) {
  const OpCall op_call(overloads.name.c_str());
  for (const Signature& signature : overloads.signatures) {
    std::vector<nb::object> sources;
    Arguments arguments{.boxed = {}, .sources = &sources};
    if (const Untraced untraced; !signature.match(call, overloads.signatures.size() == 1, arguments, nullptr)) continue;
    chosen = &signature.op();
    if (chosen->name == "size") {
      const auto& tensor = std::get<Tensor>(arguments.boxed[0]);
      return sources.size() == 1 ? traced_shape(tensor) : traced_size(tensor, nb::cast<int64_t>(nb::int_(sources[1])));
    }
    const std::vector<program::NumberArgument> numbers = traced_numbers_in(arguments);
    return wrap_boxed(invoke(overloads, arguments, [&] {
      program::Recorder::current().expect(numbers);
      return door::call(*chosen, arguments.all());
    }));
  }
  const Untraced untraced;
  explain_mismatch(overloads, call);
}

PyObject* call_op(PyObject* self, PyObject* const* arguments, std::size_t count, PyObject* keywords) {
  return guarded([&] {
    Overloads& overloads = overloads_of(self);
    const table::Op* op = nullptr;
    const Call call{{arguments, static_cast<std::size_t>(PyVectorcall_NARGS(count))}, keywords};
    const std::span all(arguments, call.positional.size() + (keywords ? PyTuple_GET_SIZE(keywords) : 0));
    if (is_overridden(all)) [[unlikely]]
      return call_overrides(self, all, keywords);
    nb::object result =
        is_tracing() && !traces_through_cpp() ? dispatch_traced(overloads, call, op) : dispatch(overloads, call, op);
    if (op->result_names.empty()) return result;
    if (!overloads.result_type.is_valid()) {
      nb::list fields;
      for (const std::string& field : op->result_names) fields.append(field.c_str());
      overloads.result_type =
          nb::module_::import_("treadle.return_types").attr("_define")(op->name.c_str(), nb::tuple(fields));
    }
    return overloads.result_type(*result);
  });
}

nb::object documentation(const Overloads& overloads) {
  std::string text;
  for (const Signature& signature : overloads.signatures) {
    text += fmt::format("{}{}{}\n\n{}{}", text.empty() ? "" : "\n\n", overloads.name, signature.text(false),
                        overloads.in_place ? "In place: " : "", signature.op().doc);
  }
  return nb::str(text.c_str());
}

/// The annotated parameters, the kind of result and the results' names of each form, for the type stubs.
nb::object forms(const Overloads& overloads) {
  constexpr const char* kKinds[] = {"None",   "Tensor",  "Operand", "Scalar", "Bool",   "Int",       "Float",  "Ints",
                                    "Floats", "Tensors", "String",  "DType",  "Device", "Generator", "Options"};
  nb::list all;
  for (const Signature& signature : overloads.signatures) {
    all.append(nb::make_tuple(signature.text(true).c_str(), kKinds[static_cast<int>(signature.op().result)],
                              signature.op().result_names.size()));
  }
  return all;
}

template <class Get>
PyGetSetDef attribute(const char* name, Get /*get*/) {
  return {name,
          [](PyObject* self, void* /*closure*/) {
            return guarded([&]() -> nb::object { return Get()(overloads_of(self)); });
          },
          nullptr, nullptr, nullptr};
}

/// A method binds to its tensor; a function, like any built-in one, binds to nothing.
PyTypeObject* make_op_type(bool is_method) {
  using O = const Overloads&;
  static PyMemberDef members[] = {{"__vectorcalloffset__", T_PYSSIZET, offsetof(OpObject, call), READONLY, nullptr},
                                  {}};
  static PyGetSetDef attributes[] = {attribute("__name__", [](O op) { return nb::str(op.name.c_str()); }),
                                     attribute("__qualname__", [](O op) { return nb::str(op.name.c_str()); }),
                                     attribute("__doc__", [](O op) { return documentation(op); }),
                                     attribute("_forms", [](O op) { return forms(op); }),
                                     {}};
  static PyMethodDef methods[] = {{"__reduce__",
                                   [](PyObject* self, PyObject* /*unused*/) {
                                     return guarded([&] {
                                       const Overloads& op = overloads_of(self);
                                       return nb::make_tuple(nb::module_::import_("pkgutil").attr("resolve_name"),
                                                             nb::make_tuple((op.module + op.name).c_str()));
                                     });
                                   },
                                   METH_NOARGS, nullptr},
                                  {}};
  const auto bind = +[](PyObject* self, PyObject* tensor, PyObject* /*type*/) {
    return tensor ? PyMethod_New(self, tensor) : Py_NewRef(self);
  };
  const auto describe =
      +[](PyObject* self) { return PyUnicode_FromFormat("<treadle op %s>", overloads_of(self).name.c_str()); };
  PyType_Slot slots[] = {slot(Py_tp_call, PyVectorcall_Call),
                         slot(Py_tp_members, members),
                         slot(Py_tp_getset, attributes),
                         slot(Py_tp_methods, methods),
                         slot(Py_tp_repr, describe),
                         is_method ? slot(Py_tp_descr_get, bind) : PyType_Slot{0, nullptr},
                         {0, nullptr}};
  const auto flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE |
                     Py_TPFLAGS_DISALLOW_INSTANTIATION | (is_method ? Py_TPFLAGS_METHOD_DESCRIPTOR : 0);
  PyType_Spec spec{is_method ? "treadle._C.method" : "treadle._C.op", sizeof(OpObject), 0, static_cast<unsigned>(flags),
                   slots};
  return reinterpret_cast<PyTypeObject*>(owned(PyType_FromSpec(&spec)).release().ptr());
}

/// Every op that can work in place does so as a method. PyTorch has only a few of those forms as functions too.
bool has_in_place_name(std::string_view name, table::Place place) {
  constexpr std::string_view kFunctions[] = {
      "abs",        "acos",  "acosh",   "arccos", "arccosh", "arcsin",        "arcsinh",   "arctan",    "arctanh",
      "asin",       "asinh", "atan",    "atanh",  "ceil",    "clamp",         "clamp_max", "clamp_min", "clip",
      "cos",        "cosh",  "deg2rad", "erf",    "exp",     "exp2",          "expm1",     "floor",     "frac",
      "log",        "log10", "log1p",   "log2",   "logit",   "nan_to_num",    "neg",       "negative",  "rad2deg",
      "reciprocal", "relu",  "round",   "rsqrt",  "sigmoid", "sin",           "sinh",      "sqrt",      "square",
      "tan",        "tanh",  "trunc",   "xlogy",  "addmv",   "conj_physical", "erfc",      "fix",       "gcd",
      "i0",         "lcm",   "ldexp",   "sinc"};
  constexpr std::string_view kFunctionals[] = {"elu", "hardtanh", "leaky_relu", "relu", "selu"};
  if (place == table::kFunction) return std::ranges::count(kFunctions, name) > 0;
  if (place == table::kFunctional) return std::ranges::count(kFunctionals, name) > 0;
  return true;
}

void define_place(nb::handle owner, const std::string& path, table::Place place, PyTypeObject* type) {
  std::map<std::string, Overloads*> by_name;
  const auto add = [&](const table::Op& op, bool in_place, Signature::Extras extras) {
    const std::string name = in_place ? op.name + "_" : op.name;
    Overloads*& overloads = by_name[name];
    if (!overloads) {
      overloads = new Overloads{name, path, in_place, {}, {}};
      const nb::object object = owned(type->tp_alloc(type, 0));
      reinterpret_cast<OpObject*>(object.ptr())->call = call_op;
      reinterpret_cast<OpObject*>(object.ptr())->overloads = overloads;
      nb::setattr(owner, name.c_str(), object);
    }
    overloads->signatures.emplace_back(op, extras);
  };
  for (const table::Op& op : table::ops()) {
    if ((op.places & place) == 0) continue;
    const bool has_in_place = (op.places & table::kInPlace) != 0;
    const bool returns_tensors = op.result == table::Type::Tensor || !op.result_names.empty();
    add(op, false,
        {returns_tensors && (place & (table::kInNamespace | table::kFunction)) != 0,
         has_in_place && place == table::kFunctional});
    if (has_in_place && has_in_place_name(op.name, place)) add(op, true, {});
  }
}

}  // namespace

void define_ops(nb::module_& module) {
  PyTypeObject* function_type = make_op_type(false);
  using Namespace = std::pair<const char*, table::Place>;
  for (const auto& [name, place] :
       {Namespace{"function", table::kFunction}, Namespace{"functional", table::kFunctional},
        Namespace{"linalg", table::kLinalg}, Namespace{"fft", table::kFft}, Namespace{"special", table::kSpecial},
        Namespace{"init", table::kInit}, Namespace{"private", table::kPrivate}}) {
    define_place(module.def_submodule(name), fmt::format("treadle._C.{}:", name), place, function_type);
  }
  define_place(module.attr("Tensor"), "treadle:Tensor.", table::kMethod, make_op_type(true));
}

}  // namespace treadle::python
