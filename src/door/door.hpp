#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <initializer_list>
#include <span>

#include "door/table.hpp"
#include "engine/op_call.hpp"

// The one place that every public call passes, on its way to the thread's interceptors and then to the op. A front end
// that has found a row goes through `door::call`. A function that C++ can call begins with the arguments of its row:
//
//     Tensor softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype) {
//       TREADLE_OP(input, dim, dtype);
//
// While no thread has an interceptor, the door costs one branch.

/// For a function whose row has another name.
#define TREADLE_OP_NAMED(name, ...)                                     \
  static constinit ::treadle::door::Entrance entrance(kOpPrefix, name); \
  if (entrance.is_watched()) [[unlikely]]                               \
    return entrance.pass({__VA_ARGS__});                                \
  const ::treadle::OpCall op_call(entrance.op_name())

#define TREADLE_OP(...) TREADLE_OP_NAMED(__func__, __VA_ARGS__)

/// For an op that writes to its first argument, and returns a reference to it.
#define TREADLE_WRITING_OP(target, ...)                                     \
  static constinit ::treadle::door::Entrance entrance(kOpPrefix, __func__); \
  if (entrance.is_watched()) [[unlikely]]                                   \
    return entrance.pass({target __VA_OPT__(, ) __VA_ARGS__}), target;      \
  const ::treadle::OpCall op_call(entrance.op_name())

namespace treadle {

// What an op's name begins with. The macros find that of the namespace that they are in.
// clang-format off
inline constexpr const char* kOpPrefix = "";
namespace linalg { inline constexpr const char* kOpPrefix = "linalg."; }
namespace fft { inline constexpr const char* kOpPrefix = "fft."; }
namespace special { inline constexpr const char* kOpPrefix = "special."; }
// clang-format on

namespace door {

/// Sees calls before their ops do.
class Interceptor {
 public:
  /// It sees the ops that have one of these traits.
  explicit constexpr Interceptor(unsigned traits = table::kAnyOp) : traits(traits) {}

  /// Goes on with `door::call`. Until it returns it sees no other call, and so none of the op's parts.
  virtual table::Boxed intercept(const table::Op& op, std::span<table::Boxed> arguments) = 0;

  const unsigned traits;

 protected:
  ~Interceptor() = default;
};

/// A call passes the interceptors in this order, whichever was set first. A thread has at most one for each stage.
enum class Stage : std::uint8_t { Tracing, Anomalies, Autocast };

/// Gives this thread another interceptor, or none, and returns the old one.
Interceptor* install(Stage stage, Interceptor* interceptor);
/// This thread's; null also while it is intercepting.
Interceptor* active(Stage stage);

/// `install` for a scope, which may lie within a call that the stage is intercepting.
class Scope {
 public:
  Scope(Stage stage, Interceptor* interceptor);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  Stage stage_;
  Interceptor* outer_;
  bool was_busy_;
};

namespace detail {
/// Of all threads.
extern std::atomic<int> interceptor_count;
/// The traits that this thread's active interceptors look for.
unsigned watched_traits();
table::Boxed call_intercepted(const table::Op& op, std::span<table::Boxed> arguments);
}  // namespace detail

inline bool has_interceptors() {
  return __builtin_expect(detail::interceptor_count.load(std::memory_order_relaxed), 0) != 0;
}

/// Whether an interceptor wants to see every call.
inline bool is_watched() { return has_interceptors() && (detail::watched_traits() & table::kAnyOp) != 0; }

/// Calls a row, with one argument for each parameter that is passed. An interceptor may replace them.
inline table::Boxed call(const table::Op& op, std::span<table::Boxed> arguments) {
  return has_interceptors() ? detail::call_intercepted(op, arguments) : op.call(arguments.data());
}

/// An argument from C++. It owns nothing, so that an op's first line is cheap to compile.
struct Argument {
  Argument(std::nullopt_t /*none*/) {}
  Argument(const Tensor& tensor) : value(&tensor) {}
  Argument(const Scalar& number) : value(number) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Argument(Number number) : value(Scalar(number)) {}
  Argument(const Operand& operand) : value(operand.scalar()) {
    if (operand.is_tensor()) value = &operand.tensor();
  }
  Argument(const Shape& integers) : value(&integers) {}
  Argument(const Tensors& tensors) : value(&tensors) {}
  Argument(const std::vector<double>& numbers) : value(&numbers) {}
  Argument(std::string_view text) : value(text) {}
  Argument(const std::string& text) : value(std::string_view(text)) {}
  Argument(DType dtype) : value(dtype) {}
  Argument(Device device) : value(device) {}
  Argument(const Generator& generator) : value(&generator) {}
  Argument(const TensorOptions& options) : value(&options) {}
  Argument(const Function& function) : value(&function) {}
  template <class T>
  Argument(const std::optional<T>& given) {
    if (given) value = Argument(*given).value;
  }

  std::variant<std::monostate, const Tensor*, Scalar, const Shape*, const Tensors*, const std::vector<double>*,
               std::string_view, DType, Device, const Generator*, const TensorOptions*, const Function*>
      value;
};

/// Becomes whatever the op returns.
struct Result {
  operator Tensor() const { return tensors.at(0); }
  operator Tensors() const { return tensors; }
  template <std::size_t N>
  operator std::array<Tensor, N>() const {
    std::array<Tensor, N> results;
    std::copy_n(tensors.begin(), std::min(N, tensors.size()), results.begin());
    return results;
  }
  template <std::same_as<bool> Bool>
  operator Bool() const {
    return truth;
  }

  Tensors tensors;
  bool truth = false;
};

/// Calls the first row of this name that the arguments fit. They are in the row's order, and may stop where its
/// defaults begin.
[[gnu::cold]] Result call(std::string_view name, std::initializer_list<Argument> arguments);

/// Where a function of C++ meets the door.
class Entrance {
 public:
  consteval Entrance(std::string_view prefix, std::string_view name) {
    std::ranges::copy(name, std::ranges::copy(prefix, name_).out).out[0] = '\0';
  }

  const char* op_name() const { return name_; }
  bool is_watched() { return has_interceptors() && has_watched_trait(); }
  Result pass(std::initializer_list<Argument> arguments) const { return call(name_, arguments); }

 private:
  bool has_watched_trait();

  char name_[44]{};
  /// 0 until they are first needed.
  std::atomic<unsigned> traits_{0};
};

}  // namespace door
}  // namespace treadle
