#pragma once

#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "treadle/tensor.hpp"

// Nested state in safetensors files, the same from C++ and from Python. `docs/file-formats.md` has the format and its
// limits.

namespace treadle {

/// What a checkpoint holds: a tensor, a plain value, or a list or dict of more state.
///
///     save(State::Dict{{"model", model.state_dict()}, {"epoch", 3}}, "model.safetensors");
///     model.load_state_dict(load("model.safetensors").at("model").state_dict());
class State {
 public:
  using None = std::monostate;
  struct Bytes {
    std::string data;
  };
  using List = std::vector<State>;
  /// Keys and values, in order. A key need not be a string.
  using Dict = std::vector<std::pair<State, State>>;

  State() = default;
  /// Any integer becomes an `int64_t`, and any float a `double`.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  State(Number number) {
    if constexpr (std::is_same_v<Number, bool>)
      value_ = number;
    else
      value_ = static_cast<std::conditional_t<std::is_integral_v<Number>, int64_t, double>>(number);
  }
  /// UTF-8.
  State(std::string text) : value_(std::move(text)) {}
  State(const char* text) : value_(std::string(text)) {}
  State(Bytes bytes) : value_(std::move(bytes)) {}
  State(DType dtype) : value_(dtype) {}
  State(Device device) : value_(device) {}
  /// An undefined tensor becomes `None`.
  State(Tensor tensor) {
    if (tensor.defined()) value_ = std::move(tensor);
  }
  State(List items) : value_(std::move(items)) {}
  State(Dict items) : value_(std::move(items)) {}
  /// A dict of tensors, such as the `state_dict()` of a module or an optimizer.
  State(const std::map<std::string, Tensor>& tensors) : value_(Dict(tensors.begin(), tensors.end())) {}

  /// `T` is `None`, `bool`, `int64_t`, `double`, `std::string`, `Bytes`, `DType`, `Device`, `Tensor`, `List` or `Dict`.
  template <class T>
  bool is() const {
    return std::holds_alternative<T>(value_);
  }
  /// Fails if the state is anything else.
  template <class T>
  const T& as() const {
    if (!is<T>()) fail_not(Value(std::in_place_type<T>).index());
    return *std::get_if<T>(&value_);
  }

  /// The value of a dict's key, or null if it has no such key.
  const State* find(std::string_view key) const;
  /// The same, but a missing key is an error.
  const State& at(std::string_view key) const;
  /// A dict of tensors, as `load_state_dict` takes it.
  std::map<std::string, Tensor> state_dict() const;

  /// The Python type that the value stands for, such as "tuple" on a list; usually empty.
  const std::string& label() const { return label_; }
  State labelled(std::string label) && {
    label_ = std::move(label);
    return std::move(*this);
  }

 private:
  using Value = std::variant<None, bool, int64_t, double, std::string, Bytes, DType, Device, Tensor, List, Dict>;

  [[noreturn]] void fail_not(std::size_t wanted) const;

  Value value_;
  std::string label_;
};

/// Replaces the file at `path` in one step: after a failure or a crash, it is the old file or the new one, whole.
/// Tensors that share elements are stored once, and share them again when they are loaded.
void save(const State& state, const std::string& path);
void save(const State& state, std::ostream& stream);

/// Reads a checkpoint, or any other safetensors file as a dict of its tensors. They go to `device`, or without one to
/// the devices that they were saved from.
State load(const std::string& path, std::optional<Device> device = {});
/// The stream must be able to seek. It is left at the checkpoint's end.
State load(std::istream& stream, std::optional<Device> device = {});

}  // namespace treadle
