#include "onnx/graph.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::onnx {
namespace {

struct Spelling {
  std::string operator()(const auto& value) const { return fmt::format("{}", value); }
  std::string operator()(const std::vector<std::string>& texts) const {
    std::string all;
    for (const std::string& text : texts) all += text + ' ';
    return all;
  }
};

std::string key_of(std::string_view type, const Values& inputs, const Attributes& attributes, std::size_t count) {
  std::string key = fmt::format("{} {}", type, count);
  for (const Value& input : inputs) key += input ? fmt::format(" %{}", input.id) : " none";
  for (const auto& [name, value] : attributes) key += fmt::format(" {}={}", name, std::visit(Spelling(), value));
  return key;
}

}  // namespace

int64_t code_of(DType dtype) {
  // In the order of `DType`. ONNX has complex types too, but no op for them.
  constexpr int64_t kCodes[] = {9, 2, 3, 5, 6, 7, 10, 16, 1, 11, 0, 0, 4, 12, 13};
  const auto index = static_cast<std::size_t>(dtype);
  if (index >= std::size(kCodes) || kCodes[index] == 0)
    fail(ErrorKind::NotImplemented, "{} tensors have no mapping to ONNX", dtype);
  return kCodes[index];
}

const Tensor* Value::constant() const {
  return graph && graph->wires[id].elements.defined() ? &graph->wires[id].elements : nullptr;
}

Value Graph::new_value(DType dtype, Wire wire) {
  wires.push_back(std::move(wire));
  return {this, wires.size() - 1, dtype};
}

Value Graph::add_input(std::string port, DType dtype, std::vector<Size> sizes) {
  inputs.push_back({std::move(port), new_value(dtype, {}), std::move(sizes)});
  return inputs.back().value;
}

void Graph::add_output(std::string port, const Value& value, std::vector<Size> sizes) {
  // A node of its own, since an output may also be an input, a weight or another output.
  const Value output = new_value(value.dtype, {});
  nodes.push_back(checked_ ? Node{"Expand", {value, checked_}, {output}, {}, "Expand"}
                           : Node{"Identity", {value}, {output}, {}, "Identity"});
  outputs.push_back({std::move(port), output, std::move(sizes)});
}

Values Graph::add_node(std::string_view type, const Values& inputs, const Attributes& attributes,
                       const std::vector<DType>& results) {
  Values& outputs = known_[key_of(type, inputs, attributes, results.size())];
  if (!outputs.empty() && !type.starts_with("Random")) return outputs;
  outputs.clear();
  for (const DType dtype : results) outputs.push_back(new_value(dtype, {}));
  nodes.push_back({std::string(type), inputs, outputs, attributes, fmt::format("{}/{}", scope, type)});
  return outputs;
}

Value Graph::constant(const Tensor& elements, std::string weight) {
  constexpr int64_t kMostShared = 8;
  std::string key;
  if (weight.empty() && elements.numel() <= kMostShared) {
    key.resize(elements.numel() * itemsize(elements.dtype()));
    elements.read(key.data(), elements.dtype());
    key.insert(0, fmt::format("{} {} ", elements.dtype(), elements.shape()));
    if (const auto found = known_.find(key); found != known_.end()) return found->second.front();
  }
  Value value = new_value(elements.dtype(), {elements, std::move(weight)});
  value.shape = elements.shape();
  value.varying = 0;
  if (!key.empty()) known_[key] = {value};
  return value;
}

Value Graph::constant(const Scalar& number, DType dtype) {
  const DType exact = number.is_integral() ? DType::Int64 : DType::Float64;
  return constant(full({}, number, {.dtype = exact, .device = kCpu}).to(dtype));
}

Value Graph::constant(const Shape& integers) {
  return constant(from_host(integers.data(), {std::ssize(integers)}, DType::Int64));
}

// ONNX has no assertion, but a shape of no elements cannot be reshaped to one element.
void Graph::require(const Value& condition, const std::string& complaint) {
  if (!known_.try_emplace(fmt::format("require %{}", condition.id)).second) return;
  const Value wanted = add_node("Where", {condition, constant(Shape{0}), constant(Shape{1})}, {}, {DType::Int64})[0];
  const Value before = checked_ ? checked_ : constant(Shape{});
  checked_ = add_node("Reshape", {before, wanted}, {{"allowzero", 1}}, {DType::Int64})[0];
  nodes.back().name = complaint;
}

}  // namespace treadle::onnx
