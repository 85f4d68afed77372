#include "onnx/variables.hpp"

#include "core/fail.hpp"
#include "onnx/nodes.hpp"
#include "tensor/impl.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::onnx {
namespace {

/// A write changes no size.
void replace_elements(Value& held, const Value& elements) { held.id = cast(elements, held.dtype).id; }

}  // namespace

Variables::Id Variables::add(Value value, const Tensor& example, std::string weight) {
  const Id id = variables_.size();
  variables_.push_back({std::move(value), example.defined() ? example.detach() : example, id, id});
  if (!example.defined()) return id;
  if (!weight.empty()) {
    variables_[id].obstacle = fmt::format("its weight '{}', and an ONNX model keeps no state", weight);
  }
  const auto [first, is_new] = roots_.try_emplace(impl(example).storage.get(), id);
  for (const Id sharer : {first->second, id}) {
    if (!is_new && variables_[sharer].obstacle.empty())
      variables_[sharer].obstacle = "a tensor that shares its elements in a way that ONNX cannot follow";
  }
  return id;
}

Variables::Id Variables::add_view(Value value, const Tensor& example, Id base, View view) {
  const Id root = variables_[base].root;
  variables_.push_back({std::move(value), example.detach(), base, root, std::move(view), variables_[root].version});
  return variables_.size() - 1;
}

const Value& Variables::read(Id id) {
  Variable& variable = variables_[id];
  const int latest = variables_[variable.root].version;
  if (std::exchange(variable.version, latest) != latest)
    replace_elements(variable.value, variable.view(read(variable.base)));
  return variable.value;
}

Value Variables::positions_of(Id id) {
  const Variable& variable = variables_[id];
  if (id == variable.root) return positions_in(variable.value);
  Value positions = variable.value;
  positions.dtype = DType::Int64;
  replace_elements(positions, variable.view(positions_of(variable.base)));
  return positions;
}

void Variables::write(Id id, const Value& value) {
  Variable& variable = variables_[id];
  Variable& root = variables_[variable.root];
  if (!root.obstacle.empty()) fail(ErrorKind::NotImplemented, "the program writes to {}", root.obstacle);
  if (id != variable.root) {
    // The example has had the write already.
    const bool is_known = root.value.constant() && variable.value.constant() && value.constant();
    replace_elements(root.value,
                     is_known ? value.graph->constant(clone(root.example)) : put(root.value, positions_of(id), value));
  }
  replace_elements(variable.value, value);
  variable.version = ++root.version;
}

}  // namespace treadle::onnx
