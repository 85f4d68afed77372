#include "core/fail.hpp"
#include "treadle/checkpoint.hpp"

namespace treadle {

void State::fail_not(std::size_t wanted) const {
  constexpr const char* kKinds[] = {"None",    "a bool",   "an integer", "a float", "a string", "bytes",
                                    "a dtype", "a device", "a tensor",   "a list",  "a dict"};
  static_assert(std::size(kKinds) == std::variant_size_v<Value>);
  fail(ErrorKind::Type, "found {} in place of {}", kKinds[value_.index()], kKinds[wanted]);
}

const State* State::find(std::string_view key) const {
  for (const auto& [name, value] : as<Dict>())
    if (name.is<std::string>() && name.as<std::string>() == key) return &value;
  return nullptr;
}

const State& State::at(std::string_view key) const {
  const State* value = find(key);
  if (!value) fail(ErrorKind::Index, "the key '{}' is missing", key);
  return *value;
}

std::map<std::string, Tensor> State::state_dict() const {
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, value] : as<Dict>()) tensors.emplace(name.as<std::string>(), value.as<Tensor>());
  return tensors;
}

}  // namespace treadle
