#include <map>
#include <unordered_map>
#include <unordered_set>

#include "core/fail.hpp"
#include "program/file.hpp"
#include "program/free_sizes.hpp"
#include "tensor/access.hpp"

// A program as text for people.

namespace treadle::jit {
namespace {

using program::Argument;
using program::Block;
using program::Call;
using program::Code;
using program::FreeSizes;
using program::Reference;
using table::Boxed;

/// Names come from a file, and must neither break a line nor steer a terminal.
std::string printable(std::string_view text) {
  std::string shown;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    shown += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return shown;
}

std::string joined(const auto& items, const auto& show_item) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + show_item(item);
  return text;
}

std::string show_constant(const Boxed& constant) {
  if (const auto* number = std::get_if<Scalar>(&constant)) {
    if (number->kind() != NumberKind::Bool) return to_string(*number);
    return number->as<bool>() ? "True" : "False";
  }
  if (const auto* dims = std::get_if<Dims>(&constant)) return to_string(*dims);
  if (const auto* floats = std::get_if<std::vector<double>>(&constant))
    return '[' + joined(*floats, [](double number) { return to_string(Scalar(number)); }) + ']';
  if (const auto* text = std::get_if<std::string>(&constant)) return '\'' + printable(*text) + '\'';
  if (const auto* dtype = std::get_if<DType>(&constant)) return std::string(to_string(*dtype));
  if (const auto* device = std::get_if<Device>(&constant)) return to_string(*device);
  return std::holds_alternative<Tensors>(constant) ? "[]" : "None";
}

std::string show_bytes(std::size_t bytes) {
  if (bytes < 1 << 10) return fmt::format("{} bytes", bytes);
  if (bytes < 1 << 20) return fmt::format("{:.1f} KiB", static_cast<double>(bytes) / (1 << 10));
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / (1 << 20));
}

class CodePrinter {
 public:
  explicit CodePrinter(const Code& code) {
    for (std::size_t i = 0; i < code.inputs.size(); ++i)
      names_[code.body.parameters[i].id] = printable(code.inputs[i].name);
    for (const program::Weight& weight : code.weights) names_[weight.reference.id] = printable(weight.name);
  }

  std::string show(const Block& block, const std::string& indent) {
    std::string text;
    for (const Call& call : block.calls) text += indent + show(call, indent) + '\n';
    return text + indent + "return " + show(block.results) + '\n';
  }

 private:
  /// Values without a name are numbered as they appear, so the text is the same after saving and loading.
  std::string show(Reference value) {
    std::string& name = names_[value.id];
    if (name.empty()) name = fmt::format("%{}", unnamed_++);
    return name;
  }

  std::string show(const std::vector<Reference>& values) {
    return joined(values, [&](Reference value) { return show(value); });
  }

  std::string show(const Argument& argument, const std::string& indent) {
    if (const auto* constant = std::get_if<Boxed>(&argument)) return show_constant(*constant);
    if (const auto* value = std::get_if<Reference>(&argument)) return show(*value);
    if (const auto* items = std::get_if<program::List>(&argument))
      return '[' + joined(*items, [&](const Argument& item) { return show(item, indent); }) + ']';
    const Block& block = *std::get<std::shared_ptr<const Block>>(argument);
    const std::string parameters = show(block.parameters);
    return fmt::format("({}) {{\n{}{}}}", parameters, show(block, indent + "  "), indent);
  }

  /// Those that are at their defaults are left out.
  std::string show_arguments(const Call& call, const std::string& indent) {
    const auto parameters = program::passed_parameters(*call.op);
    std::vector<std::string> parts;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const table::Parameter& parameter = *parameters[i];
      if (const auto* options = std::get_if<TensorOptions>(std::get_if<Boxed>(&call.arguments[i]))) {
        if (options->dtype) parts.push_back(fmt::format("dtype={}", *options->dtype));
        if (options->requires_grad) parts.emplace_back("requires_grad=True");
        continue;
      }
      const std::string text = show(call.arguments[i], indent);
      const bool is_absent =
          std::holds_alternative<std::monostate>(parameter.default_value) && (text == "[]" || text == "''");
      if (!parameter.has_default) {
        parts.push_back(text);
      } else if (!is_absent && text != show_constant(parameter.default_value)) {
        parts.push_back(parameter.name + '=' + text);
      }
    }
    return joined(parts, std::identity());
  }

  std::string show(const Call& call, const std::string& indent) {
    const std::string results = call.results.empty() ? "" : show(call.results) + " = ";
    std::vector<std::string> notes;
    if (!call.scope.empty()) notes.push_back(printable(call.scope));
    if (call.no_grad) notes.emplace_back("no_grad");
    if (call.autocast) notes.push_back(fmt::format("autocast to {}", *call.autocast));
    return fmt::format("{}{}{}({}){}{}", results, program::qualified_name(*call.op), call.in_place ? "_" : "",
                       show_arguments(call, indent), notes.empty() ? "" : "  # ", joined(notes, std::identity()));
  }

  std::unordered_map<std::int32_t, std::string> names_;
  int unnamed_ = 0;
};

/// "[a, 3, ?]": a letter for each free size, and a question mark for one that depends on those.
std::string show_free_sizes(const Shape& shape, const Shape& free) {
  std::vector<std::string> sizes;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    constexpr int kLetters = 26;
    const std::string name(free[dim] / kLetters + 1, static_cast<char>('a' + free[dim] % kLetters));
    sizes.push_back(free[dim] >= 0 ? name : (free[dim] == FreeSizes::kFixed ? std::to_string(shape[dim]) : "?"));
  }
  return '[' + joined(sizes, std::identity()) + ']';
}

std::string show_ports(const char* title, const std::vector<program::Port>& ports, const std::vector<Shape>* free) {
  std::string text = fmt::format("{}:\n", title);
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const auto& [name, dtype, shape, is_known] = ports[i];
    text += fmt::format("  {}: {}", printable(name), is_known ? fmt::format("{} {}", dtype, shape) : "a tensor");
    if (free && (*free)[i].size() == shape.size() && (*free)[i] != Shape(shape.size(), FreeSizes::kFixed))
      text += ", or any " + show_free_sizes(shape, (*free)[i]);
    text += '\n';
  }
  return text;
}

std::string show_weights(const Code& code) {
  std::string lines;
  std::unordered_set<const void*> seen;
  int64_t elements = 0;
  std::size_t bytes = 0;
  for (const auto& [name, role, reference, tensor] : code.weights) {
    lines += fmt::format("  {}: {} {}, {}\n", printable(name), tensor.dtype(), tensor.shape(),
                         program::kRoleNames[static_cast<int>(role)]);
    if (!seen.insert(&header_of(tensor)).second) continue;
    elements += tensor.numel();
    bytes += tensor.numel() * itemsize(tensor.dtype());
  }
  return fmt::format("weights: {} elements, {}\n{}", elements, show_bytes(bytes), lines);
}

std::string show_op_counts(const Code& code) {
  std::map<std::string, int64_t> counts;
  int64_t total = 0;
  program::for_each_call(code.body, [&](const Call& call) {
    ++counts[program::qualified_name(*call.op)];
    ++total;
  });
  std::string text = fmt::format("ops: {} call{}\n", total, total == 1 ? "" : "s");
  for (const auto& [name, count] : counts) text += fmt::format("  {}: {}\n", name, count);
  return text;
}

std::string show_program(const Program& program, const std::optional<FreeSizes>& free) {
  const Code& code = code_of(program);
  const std::optional<DeviceType> origin = state_of(program).origin;
  return fmt::format("{}{}\n{}{}{}{}code:\n{}", printable(code.name),
                     origin ? fmt::format(", traced on {}", to_string(*origin)) : "",
                     show_ports("inputs", code.inputs, free ? &free->inputs : nullptr),
                     show_ports("outputs", code.outputs, free ? &free->outputs : nullptr), show_weights(code),
                     show_op_counts(code), show_code(code));
}

}  // namespace

std::string show_code(const Code& code) { return CodePrinter(code).show(code.body, "  "); }

std::string to_string(const Program& program) { return show_program(program, std::nullopt); }

std::string inspect(const Program& program) { return show_program(program, find_free_sizes(code_of(program))); }

}  // namespace treadle::jit
