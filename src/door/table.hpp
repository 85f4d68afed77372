#pragma once

#include <array>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "treadle/function.hpp"
#include "treadle/generator.hpp"
#include "treadle/tensor.hpp"

// The table of ops: every op by name, with its parameters and defaults, for callers that are not C++. Each file of ops
// ends with its rows:
//
//     const table::Rows kRows{
//         table::op<logsumexp>("(input, dim, keepdim=False)", kBoth | kFullPrecision, "log(sum(exp(input)))."),
//     };
//
// The types come from the C++ function. The signature is Python's, with one name for each C++ parameter, and:
//
//     *size           integers or tensors, given one by one or as a sequence
//     **options       a `TensorOptions`: the keywords dtype, device and requires_grad
//     !max_norm=None  has no C++ parameter; any value but the default raises NotImplementedError
//     ~foreach=None   has no C++ parameter; a hint on speed that is ignored
//     -> (values, indices)    after the parameters, names the results
//
// A default is None, True, False, a number, inf, a 'string' or (). None gives an undefined tensor, an empty list or
// string, or an empty optional. A row has the name of its function, unless the signature begins with others:
// "abs|absolute(...)". Rows of one name are overloads, tried in order.

namespace treadle::table {

/// Where an op appears in Python. A row with no place serves programs alone.
enum Place : unsigned {  // NOLINT(performance-enum-size): flags are combined as unsigned
  kFunction = 1,         ///< treadle.name, which also takes `out=`
  kMethod = 2,           ///< Tensor.name
  kInPlace = 4,          ///< Tensor.name_, and in nn.functional a last parameter `inplace=False`
  kFunctional = 8,       ///< treadle.nn.functional.name
  kLinalg = 16,          ///< treadle.linalg.name
  kInit = 32,            ///< treadle.nn.init.name
  kPrivate = 64,         ///< for the Python package's own use
  kFft = 128,            ///< treadle.fft.name
  kSpecial = 256,        ///< treadle.special.name
};

/// What the door and its interceptors know of an op. A row gives these with its places.
enum Trait : unsigned {
  kAnyOp = 1U << 16,               ///< every row has it
  kKeepsOrder = 1U << 17,          ///< its results lie in memory as its operands do (`tensor/order.hpp`)
  kLowPrecision = 1U << 18,        ///< autocast lowers its first three arguments
  kLowOnAccelerators = 1U << 19,   ///< the same, but not on the CPU
  kFullPrecision = 1U << 20,       ///< autocast widens its 16-bit arguments
  kFullOnAccelerators = 1U << 21,  ///< the same, but not on the CPU
};
constexpr unsigned operator|(Place place, Trait trait) { return static_cast<unsigned>(place) | trait; }

inline constexpr unsigned kBoth = kFunction | kMethod;
inline constexpr unsigned kEverywhere = kBoth | kInPlace;
inline constexpr unsigned kPointwise = kEverywhere | kKeepsOrder;

/// The places whose ops C++ and files know by a prefix too.
inline constexpr std::pair<Place, std::string_view> kNamespaces[] = {
    {kLinalg, "linalg."}, {kFft, "fft."}, {kSpecial, "special."}};
inline constexpr unsigned kInNamespace = kLinalg | kFft | kSpecial;

/// An argument or a result. Bools, integers and floats are all `Scalar`s.
using Boxed = std::variant<std::monostate, Tensor, Scalar, Dims, Tensors, std::vector<double>, std::string, DType,
                           Device, Generator, TensorOptions, Function>;

enum class Type : std::uint8_t {
  None,
  Tensor,
  Operand,
  Scalar,
  Bool,
  Int,
  Float,
  Ints,
  Floats,
  Tensors,
  String,
  DType,
  Device,
  Generator,
  Options,
  Function,
};

struct Parameter {
  enum class Use : std::uint8_t { Passed, Unsupported, Ignored };

  std::string name;
  Type type = Type::None;
  Use use = Use::Passed;
  bool keyword_only = false;
  bool variadic = false;
  bool accepts_none = false;
  bool has_default = false;
  Boxed default_value;
  std::string default_text;
};

/// Takes one argument for each parameter that is passed, of the parameter's type.
using Thunk = Boxed (*)(const Boxed* arguments);

struct Op {
  std::string name;
  unsigned places = 0;
  unsigned traits = 0;
  std::string_view doc;
  std::vector<Parameter> parameters;
  Type result = Type::None;
  std::vector<std::string> result_names;
  Thunk call = nullptr;
};

/// Every op, parsed on first use.
const std::vector<Op>& ops();

struct ParameterType {
  Type type;
  bool optional = false;
};

struct Row {
  /// The compiler's text for `op<function>`.
  const char* instance;
  const char* signature;
  unsigned flags;
  const char* doc;
  std::span<const ParameterType> parameters;
  Type result;
  Thunk call;
};

/// Adds rows to the table when the library is loaded.
struct Rows {
  Rows(std::initializer_list<Row> rows);
};

template <class T>
struct Boxing;

template <class T, Type kTag, class Held = T>
struct BoxedAs {
  static constexpr ParameterType kType{kTag};
  static const Held& unbox(const Boxed& boxed) {
    if constexpr (std::is_default_constructible_v<Held>) {
      static const Held kAbsent{};
      if (!std::holds_alternative<Held>(boxed)) return kAbsent;
    }
    return *std::get_if<Held>(&boxed);
  }
};

template <class T, Type kTag>
struct BoxedNumber {
  static constexpr ParameterType kType{kTag};
  static T unbox(const Boxed& boxed) { return std::get_if<Scalar>(&boxed)->as<T>(); }
};

// clang-format off
template <> struct Boxing<void> { static constexpr ParameterType kType{Type::None}; };
template <> struct Boxing<Tensor> : BoxedAs<Tensor, Type::Tensor> {};
template <> struct Boxing<Scalar> : BoxedAs<Scalar, Type::Scalar> {};
template <> struct Boxing<bool> : BoxedNumber<bool, Type::Bool> {};
template <> struct Boxing<int64_t> : BoxedNumber<int64_t, Type::Int> {};
template <> struct Boxing<double> : BoxedNumber<double, Type::Float> {};
template <> struct Boxing<Dims> : BoxedAs<Dims, Type::Ints> {};
template <> struct Boxing<Shape> : BoxedAs<Shape, Type::Ints, Dims> {};
template <> struct Boxing<std::vector<double>> : BoxedAs<std::vector<double>, Type::Floats> {};
template <> struct Boxing<Tensors> : BoxedAs<Tensors, Type::Tensors> {};
template <> struct Boxing<std::string_view> : BoxedAs<std::string_view, Type::String, std::string> {};
template <> struct Boxing<DType> : BoxedAs<DType, Type::DType> {};
template <> struct Boxing<Device> : BoxedAs<Device, Type::Device> {};
template <> struct Boxing<Generator> : BoxedAs<Generator, Type::Generator> {};
template <> struct Boxing<TensorOptions> : BoxedAs<TensorOptions, Type::Options> {};
template <> struct Boxing<Function> : BoxedAs<Function, Type::Function> {};
template <std::size_t N> struct Boxing<std::array<Tensor, N>> { static constexpr ParameterType kType{Type::Tensors}; };
// clang-format on

template <>
struct Boxing<Operand> {
  static constexpr ParameterType kType{Type::Operand};
  static Operand unbox(const Boxed& boxed) {
    if (const auto* tensor = std::get_if<Tensor>(&boxed)) return *tensor;
    return *std::get_if<Scalar>(&boxed);
  }
};

template <class T>
struct Boxing<std::optional<T>> {
  static constexpr ParameterType kType{Boxing<T>::kType.type, true};
  static std::optional<T> unbox(const Boxed& boxed) {
    if (std::holds_alternative<std::monostate>(boxed)) return std::nullopt;
    return Boxing<T>::unbox(boxed);
  }
};

template <class T>
Boxed box(T value) {
  if constexpr (std::is_arithmetic_v<T>)
    return Scalar(value);
  else if constexpr (std::is_same_v<T, Shape>)
    return Dims(std::move(value));
  else
    return Boxed(std::in_place_type<T>, std::move(value));
}

template <std::size_t N>
Boxed box(std::array<Tensor, N> results) {
  return Tensors(results.begin(), results.end());
}

template <auto kTarget, class Result, class... Parameters>
Row make_row(Result (* /*function*/)(Parameters...), const char* instance, const char* signature, unsigned flags,
             const char* doc) {
  static constexpr std::array<ParameterType, sizeof...(Parameters)> kTypes{Boxing<std::decay_t<Parameters>>::kType...};
  const Thunk thunk = [](const Boxed* arguments) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) -> Boxed {
      if constexpr (std::is_void_v<Result>) {
        kTarget(Boxing<std::decay_t<Parameters>>::unbox(arguments[I])...);
        return {};
      } else {
        return box(kTarget(Boxing<std::decay_t<Parameters>>::unbox(arguments[I])...));
      }
    }(std::index_sequence_for<Parameters...>());
  };
  return {instance, signature, flags, doc, kTypes, Boxing<std::decay_t<Result>>::kType.type, thunk};
}

/// `kTarget` is a plain function without overloads; wrap any other in a small one beside the rows.
template <auto kTarget>
Row op(const char* signature, unsigned flags, const char* doc) {
  return make_row<kTarget>(kTarget, __PRETTY_FUNCTION__, signature, flags, doc);
}

}  // namespace treadle::table

namespace treadle {
using enum table::Place;
using enum table::Trait;
using table::kBoth;
using table::kEverywhere;
using table::kPointwise;
}  // namespace treadle
