#include "arguments.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core_types.hpp"
#include "files.hpp"
#include "ops/memory_format.hpp"

namespace treadle::python {
namespace {

using table::Boxed;
using table::Parameter;
using table::Type;

constexpr std::size_t kMostParameters = 32;

bool is(PyObject* keyword, const char* name) { return PyUnicode_CompareWithASCIIString(keyword, name) == 0; }

bool is_sequence(PyObject* object) { return PyTuple_Check(object) || PyList_Check(object); }

std::span<PyObject* const> items_of(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<std::size_t>(PySequence_Fast_GET_SIZE(sequence))};
}

/// A tensor of one element serves as a number, unless its gradient would be lost.
std::optional<Scalar> number_of(PyObject* object) {
  if (const Tensor* tensor = as_tensor(object)) {
    const bool serves =
        tensor->numel() == 1 && !tensor->requires_grad() && (tensor->dim() == 0 || is_integral(tensor->dtype()));
    return serves ? std::optional(tensor->item()) : std::nullopt;
  }
  return as_scalar(object);
}

std::optional<Scalar> number_of_kind(PyObject* object, NumberKind lowest, NumberKind highest) {
  const std::optional<Scalar> number = number_of(object);
  return number && number->kind() >= lowest && number->kind() <= highest ? number : std::nullopt;
}

bool convert_list(std::span<PyObject* const> items, Type type, Boxed& boxed) {
  if (type == Type::Tensors) {
    Tensors& tensors = boxed.emplace<Tensors>();
    tensors.reserve(items.size());
    for (PyObject* item : items) {
      if (!as_tensor(item) && item != Py_None) return false;
      tensors.push_back(item == Py_None ? Tensor() : *as_tensor(item));
    }
  } else if (type == Type::Ints) {
    Dims& dims = boxed.emplace<Dims>();
    for (PyObject* item : items) {
      const auto number = number_of_kind(item, NumberKind::Integer, NumberKind::Integer);
      if (!number) return false;
      dims.push_back(number->integer());
    }
  } else {
    auto& numbers = boxed.emplace<std::vector<double>>();
    for (PyObject* item : items) {
      const auto number = number_of_kind(item, NumberKind::Integer, NumberKind::Floating);
      if (!number) return false;
      numbers.push_back(number->real());
    }
  }
  return true;
}

template <class T>
bool take(const std::optional<T>& value, Boxed& boxed) {
  if (value) boxed.emplace<T>(*value);
  return value.has_value();
}

/// "channels_last" for `treadle.channels_last`, and the text of any other object, which names no format.
std::string format_name(PyObject* object) {
  constexpr std::string_view kPrefix = "torch.";
  const std::string text = nb::repr(object).c_str();
  return text.starts_with(kPrefix) ? text.substr(kPrefix.size()) : text;
}

bool convert(PyObject* object, const Parameter& parameter, bool lenient, Boxed& boxed) {
  if (object == Py_None) return parameter.accepts_none;
  switch (parameter.type) {
    case Type::Tensor:
    case Type::Operand:
      if (const Tensor* tensor = as_tensor(object)) return boxed.emplace<Tensor>(*tensor).defined();
      return parameter.type == Type::Operand && take(as_scalar(object), boxed);
    case Type::Scalar: return take(number_of(object), boxed);
    case Type::Bool:
      return take(number_of_kind(object, NumberKind::Bool, lenient ? NumberKind::Integer : NumberKind::Bool), boxed);
    case Type::Int: return take(number_of_kind(object, NumberKind::Integer, NumberKind::Integer), boxed);
    case Type::Float: return take(number_of_kind(object, NumberKind::Bool, NumberKind::Floating), boxed);
    case Type::Ints:
    case Type::Floats:
      // A copy, because reading a tensor in the list lets other threads run.
      if (PyList_Check(object))
        return convert_list(items_of(owned(PyList_AsTuple(object)).ptr()), parameter.type, boxed);
      return convert_list(PyTuple_Check(object) ? items_of(object) : std::span(&object, 1), parameter.type, boxed);
    case Type::Tensors: return is_sequence(object) && convert_list(items_of(object), parameter.type, boxed);
    case Type::String: {
      if (parameter.name == "memory_format") return take(std::optional(format_name(object)), boxed);
      // A path comes as its own bytes, which may be no UTF-8.
      if (PyBytes_Check(object)) return take(std::optional(to_path(nb::borrow<nb::bytes>(object))), boxed);
      Py_ssize_t length = 0;
      const char* text = PyUnicode_Check(object) ? PyUnicode_AsUTF8AndSize(object, &length) : nullptr;
      if (text) boxed.emplace<std::string>(text, length);
      if (PyErr_Occurred()) throw nb::python_error();
      return text != nullptr;
    }
    case Type::DType: return take(as_dtype(object), boxed);
    case Type::Device: return take(as_device(object), boxed);
    case Type::Generator:
      return nb::isinstance<Generator>(object) && take(std::optional(nb::cast<Generator>(nb::handle(object))), boxed);
    default: return false;
  }
}

/// Takes one of the keywords that `**options` stands for; false for any other.
bool take_option(PyObject* keyword, PyObject* value, TensorOptions& options) {
  if (is(keyword, "dtype")) {
    options.dtype = as_dtype(value);
    if (!options.dtype && value != Py_None)
      fail(ErrorKind::Type, "`dtype` must be a treadle.dtype, not {}", nb::repr(value).c_str());
  } else if (is(keyword, "device")) {
    if (value != Py_None) options.device = to_device(value);
  } else if (is(keyword, "requires_grad")) {
    options.requires_grad = static_cast<bool>(nb::bool_(nb::handle(value)));
  } else if (is(keyword, "layout")) {
    if (value != Py_None && !is(nb::str(nb::handle(value)).ptr(), "torch.strided"))
      fail(ErrorKind::NotImplemented, "`layout` must be strided");
  } else if (is(keyword, "memory_format")) {
    if (value != Py_None) options.memory_format = memory_format_named(format_name(value));
  } else {
    return is(keyword, "pin_memory");
  }
  return true;
}

void refuse_unless_default(PyObject* object, const Parameter& parameter) {
  const nb::object fallback = wrap_boxed(parameter.default_value);
  if (object == fallback.ptr() || (!as_tensor(object) && fallback.equal(nb::handle(object)))) return;
  fail(ErrorKind::NotImplemented, "the argument `{}` is not supported; leave it at {}", parameter.name,
       parameter.default_text);
}

std::string_view annotation(Type type) {
  constexpr std::string_view kNames[] = {"Any",
                                         "Tensor",
                                         "Tensor | _Number",
                                         "Tensor | _Number",
                                         "_bool",
                                         "_int",
                                         "_float | Tensor",
                                         "_int | Sequence[_int]",
                                         "_float | Sequence[_float]",
                                         "Sequence[Tensor]",
                                         "str",
                                         "_dtype",
                                         "_Device",
                                         "Generator",
                                         "Any"};
  return kNames[static_cast<int>(type)];
}

std::string_view description(Type type) {
  constexpr std::string_view kNames[] = {"None",
                                         "a tensor",
                                         "a tensor or a number",
                                         "a number",
                                         "a bool",
                                         "an int",
                                         "a float",
                                         "an int or a sequence of ints",
                                         "a float or a sequence of floats",
                                         "a sequence of tensors",
                                         "a str",
                                         "a dtype",
                                         "a device",
                                         "a Generator",
                                         "keywords"};
  return kNames[static_cast<int>(type)];
}

nb::object source_of(PyObject* given, std::span<PyObject* const> spread) {
  if (given || spread.empty()) return nb::borrow(given ? given : Py_None);
  nb::list items;
  for (PyObject* item : spread) items.append(nb::handle(item));
  return items;
}

template <class... Parts>
bool mismatch(std::string* why, fmt::format_string<const Parts&...> format, const Parts&... parts) {
  if (why) *why = fmt::format(format, parts...);
  return false;
}

}  // namespace

Signature::Signature(const table::Op& op, Extras extras) : op_(&op), extras_(extras) {
  if (op.parameters.size() > kMostParameters) fail("{} has more than {} parameters", op.name, kMostParameters);
  for (const Parameter& parameter : op.parameters) names_.push_back(PyUnicode_InternFromString(parameter.name.c_str()));
}

int Signature::index_of(PyObject* keyword) const {
  for (std::size_t i = 0; i < names_.size(); ++i) {
    if (names_[i] == keyword) return static_cast<int>(i);
  }
  // PyTorch takes NumPy's spellings too.
  for (std::size_t i = 0; i < names_.size(); ++i) {
    const std::string& name = op_->parameters[i].name;
    if (is(keyword, name.c_str()) || (name == "dim" && is(keyword, "axis")) ||
        (name == "keepdim" && is(keyword, "keepdims"))) {
      return static_cast<int>(i);
    }
  }
  return -1;
}

bool Signature::match(const Call& call, bool lenient, Arguments& arguments, std::string* why) const {
  const std::vector<Parameter>& parameters = op_->parameters;
  PyObject* given[kMostParameters];
  std::fill_n(given, parameters.size(), nullptr);
  std::span<PyObject* const> rest = call.positional;
  std::span<PyObject* const> spread;
  for (std::size_t i = 0; i < parameters.size() && !rest.empty() && !parameters[i].keyword_only; ++i) {
    if (parameters[i].variadic && !(rest.size() == 1 && is_sequence(rest[0]))) {
      spread = std::exchange(rest, {});
    } else {
      given[i] = rest[0];
      rest = rest.subspan(1);
    }
  }
  if (extras_.inplace && rest.size() == 1) {
    arguments.inplace = static_cast<bool>(nb::bool_(nb::handle(rest[0])));
  } else if (!rest.empty()) {
    return mismatch(why, "got {} positional arguments, which is too many", call.positional.size());
  }

  TensorOptions options;
  const bool has_options = !parameters.empty() && parameters.back().type == Type::Options;
  for (Py_ssize_t k = 0; call.keywords && k < PyTuple_GET_SIZE(call.keywords); ++k) {
    PyObject* keyword = PyTuple_GET_ITEM(call.keywords, k);
    PyObject* value = call.positional.data()[call.positional.size() + k];
    if (const int index = index_of(keyword); index >= 0) {
      if (std::exchange(given[index], value)) return mismatch(why, "got two values for `{}`", parameters[index].name);
    } else if (extras_.out && is(keyword, "out")) {
      arguments.out = value == Py_None ? nullptr : value;
    } else if (extras_.inplace && is(keyword, "inplace")) {
      arguments.inplace = static_cast<bool>(nb::bool_(nb::handle(value)));
    } else if (!has_options || !take_option(keyword, value, options)) {
      return mismatch(why, "got the unexpected keyword argument `{}`", nb::borrow<nb::str>(keyword).c_str());
    }
  }

  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (parameter.use != Parameter::Use::Passed) {
      if (given[i] && parameter.use == Parameter::Use::Unsupported) refuse_unless_default(given[i], parameter);
      continue;
    }
    arguments.boxed.push_back({});
    Boxed& boxed = arguments.boxed.back();
    if (arguments.sources) [[unlikely]]
      arguments.sources->push_back(source_of(given[i], parameter.variadic ? spread : decltype(spread)()));
    if (given[i]) {
      if (convert(given[i], parameter, lenient, boxed)) continue;
      return mismatch(why, "`{}` must be {}, not {}", parameter.name, description(parameter.type),
                      Py_TYPE(given[i])->tp_name);
    }
    if (parameter.variadic) {
      if (convert_list(spread, parameter.type, boxed)) continue;
      std::string types;
      for (PyObject* item : spread) types += fmt::format("{}{}", types.empty() ? "" : ", ", Py_TYPE(item)->tp_name);
      return mismatch(why, "`{}` must be {}, not ({})", parameter.name, description(parameter.type), types);
    } else if (parameter.type == Type::Options) {
      boxed = options;
    } else if (parameter.has_default) {
      boxed = parameter.default_value;
    } else {
      return mismatch(why, "the argument `{}` is missing", parameter.name);
    }
  }
  return true;
}

std::string Signature::text(bool annotated) const {
  std::vector<std::string> parts;
  bool keywords_begun = false;
  const auto begin_keywords = [&] {
    if (!std::exchange(keywords_begun, true)) parts.emplace_back("*");
  };
  const auto add = [&](std::string_view name, std::string_view type, std::string_view fallback) {
    const char* equals = fallback.empty() ? "" : (annotated ? " = " : "=");
    parts.push_back(fmt::format("{}{}{}{}{}", name, annotated ? ": " : "", annotated ? type : "", equals, fallback));
  };
  for (const Parameter& parameter : op_->parameters) {
    if (parameter.keyword_only) begin_keywords();
    keywords_begun |= parameter.variadic;
    if (parameter.type == Type::Options) {
      add("dtype", "_dtype | None", "None");
      add("device", "_Device | None", "None");
      add("requires_grad", "_bool", "False");
    } else if (parameter.variadic) {
      add("*" + parameter.name, "Any", "");
    } else {
      add(parameter.name, fmt::format("{}{}", annotation(parameter.type), parameter.accepts_none ? " | None" : ""),
          parameter.default_text);
    }
  }
  if (extras_.inplace) add("inplace", "_bool", "False");
  if (extras_.out) {
    begin_keywords();
    add("out", "Any", "None");
  }
  std::string text;
  for (const std::string& part : parts) text += (text.empty() ? "" : ", ") + part;
  return "(" + text + ")";
}

nb::object wrap_boxed(Boxed value) {
  if (auto* tensor = std::get_if<Tensor>(&value)) return wrap(std::move(*tensor));
  if (const auto* tensors = std::get_if<Tensors>(&value)) return wrap_all(*tensors);
  if (const auto* number = std::get_if<Scalar>(&value)) return wrap(*number);
  if (const auto* dims = std::get_if<Dims>(&value)) return wrap_size(*dims);
  if (const auto* text = std::get_if<std::string>(&value)) return nb::str(text->c_str());
  if (const auto* dtype = std::get_if<DType>(&value)) return wrap(*dtype);
  if (const auto* device = std::get_if<Device>(&value)) return wrap(*device);
  return nb::none();
}

}  // namespace treadle::python
