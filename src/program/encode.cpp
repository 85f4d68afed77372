#include "checkpoint/json.hpp"
#include "core/fail.hpp"
#include "ops/memory_format.hpp"
#include "program/file.hpp"

namespace treadle::program {
namespace {

using json::tagged;
using table::Boxed;
using table::Parameter;
using table::Type;

State list_of(const auto& items, const auto& encode_item) {
  State::List encoded;
  encoded.reserve(items.size());
  for (const auto& item : items) encoded.emplace_back(encode_item(item));
  return encoded;
}

State encode_definition(Reference value) {
  if (value.kind == Reference::Kind::Tensor) return value.id;
  return tagged(kKindNames[static_cast<int>(value.kind)], value.id);
}

State encode_dtype(DType dtype) { return tagged("dtype", std::string(to_string(dtype))); }

State encode_number(const Scalar& number, Type type) {
  if (type == Type::Bool || number.kind() == NumberKind::Bool) return number.as<bool>();
  if (number.is_integral()) return number.integer();
  if (number.kind() == NumberKind::Floating) return json::from_float(number.real());
  return tagged("complex", State::List{json::from_float(number.real()), json::from_float(number.imag())});
}

State encode_constant(const Boxed& constant, const Parameter& parameter) {
  const auto* tensor = std::get_if<Tensor>(&constant);
  const auto* tensors = std::get_if<Tensors>(&constant);
  if (std::holds_alternative<std::monostate>(constant) || (tensor && !tensor->defined())) return {};
  if (tensors && tensors->empty()) return State::List();
  if (const auto* number = std::get_if<Scalar>(&constant)) return encode_number(*number, parameter.type);
  if (const auto* dims = std::get_if<Dims>(&constant)) return json::from_shape(*dims);
  if (const auto* floats = std::get_if<std::vector<double>>(&constant)) return list_of(*floats, json::from_float);
  if (const auto* text = std::get_if<std::string>(&constant)) return *text;
  if (const auto* dtype = std::get_if<DType>(&constant)) return encode_dtype(*dtype);
  fail("its argument `{}` is a device, a generator or another value that a file cannot hold", parameter.name);
}

State encode_block(const Block& block);

State encode_argument(const Argument& argument, const Parameter& parameter) {
  if (const auto* constant = std::get_if<Boxed>(&argument)) return encode_constant(*constant, parameter);
  if (const auto* value = std::get_if<Reference>(&argument)) return tagged("value", value->id);
  if (const auto* items = std::get_if<List>(&argument))
    return list_of(*items, [&](const Argument& item) { return encode_argument(item, parameter); });
  return tagged("block", encode_block(*std::get<std::shared_ptr<const Block>>(argument)));
}

State encode_arguments(const Call& call) try {
  const std::vector<const Parameter*> parameters = passed_parameters(*call.op);
  State::Dict arguments;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (const auto* options = std::get_if<TensorOptions>(std::get_if<Boxed>(&call.arguments[i]))) {
      if (options->device) fail("it names the device {}, which a file cannot hold", *options->device);
      if (options->dtype) arguments.emplace_back("dtype", encode_dtype(*options->dtype));
      if (options->requires_grad) arguments.emplace_back("requires_grad", true);
      if (options->memory_format)
        arguments.emplace_back("memory_format", std::string(to_string(*options->memory_format)));
      continue;
    }
    State value = encode_argument(call.arguments[i], *parameters[i]);
    // The default () of a list is held as None, which a caller may not pass.
    if (!value.is<State::None>() || parameters[i]->accepts_none)
      arguments.emplace_back(parameters[i]->name, std::move(value));
  }
  return arguments;
} catch (const Error& error) {
  fail("{}: {}", qualified_name(*call.op), error.what());
}

State encode_call(const Call& call) {
  State::Dict fields{{"op", qualified_name(*call.op)}};
  fields.emplace_back("arguments", encode_arguments(call));
  fields.emplace_back("results", list_of(call.results, encode_definition));
  if (call.in_place) fields.emplace_back("in_place", true);
  if (call.no_grad) fields.emplace_back("no_grad", true);
  if (call.row_major) fields.emplace_back("row_major", true);
  if (call.autocast) fields.emplace_back("autocast", std::string(to_string(*call.autocast)));
  if (!call.scope.empty()) fields.emplace_back("scope", call.scope);
  return fields;
}

State encode_block(const Block& block) {
  State::Dict fields{{"parameters", list_of(block.parameters, encode_definition)}};
  fields.emplace_back("calls", list_of(block.calls, encode_call));
  fields.emplace_back("results", list_of(block.results, [](Reference value) { return value.id; }));
  return fields;
}

State encode_port(const Port& port) {
  if (!port.is_known) return State::Dict{{"name", port.name}};
  return State::Dict{
      {"name", port.name}, {"dtype", std::string(to_string(port.dtype))}, {"shape", json::from_shape(port.shape)}};
}

State encode_nesting(const Nesting& nesting) {
  if (nesting.kind == Nesting::Kind::Leaf) return "tensor";
  if (nesting.kind == Nesting::Kind::None) return {};
  if (nesting.kind != Nesting::Kind::Dict)
    return tagged(nesting.kind == Nesting::Kind::Tuple ? "tuple" : "list", list_of(nesting.items, encode_nesting));
  State::Dict members;
  for (const Nesting& item : nesting.items) members.emplace_back(nesting.keys.at(members.size()), encode_nesting(item));
  return tagged("dict", std::move(members));
}

State encode_weight(const Weight& weight) {
  return State::Dict{
      {"name", weight.name}, {"role", kRoleNames[static_cast<int>(weight.role)]}, {"value", weight.reference.id}};
}

}  // namespace

State encode(const Code& code) {
  State::Dict fields{{"name", code.name},
                     {"inputs", list_of(code.inputs, encode_port)},
                     {"outputs", list_of(code.outputs, encode_port)},
                     {"input_nesting", encode_nesting(code.input_nesting)},
                     {"output_nesting", encode_nesting(code.output_nesting)},
                     {"weights", list_of(code.weights, encode_weight)}};
  fields.emplace_back("body", encode_block(code.body));
  return fields;
}

}  // namespace treadle::program
