// Follows the archive's `forward` with symbols for tensors, into every method that it calls.

#include "program/torchscript/archive.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/fail.hpp"
#include "program/file.hpp"
#include "program/torchscript/builder.hpp"
#include "program/torchscript/syntax.hpp"

namespace treadle::torchscript {
namespace {

using program::Nesting;
using program::Reference;
using Role = program::Weight::Role;
using Syntax = Expression::Kind;
using Variables = std::unordered_map<std::string, Item>;

/// Of expressions and the calls in them together, and so of the stack.
constexpr int kMostDepth = 256;

void check_nesting(int depth, const char* what) {
  if (depth > program::kMaxNesting)
    fail("its {} are nested more than {} deep, which is the limit", what, program::kMaxNesting);
}

std::string joined(const std::string& path, char separator, std::string_view name) {
  return path.empty() ? std::string(name) : fmt::format("{}{}{}", path, separator, name);
}

class Translator {
 public:
  explicit Translator(std::string_view bytes) : zip_(bytes), unpickler_(zip_) {
    if (!zip_.has("constants.pkl"))
      fail("it is a zip archive of no TorchScript; if torch.save wrote it, read it with treadle.load");
    if (zip_.has("byteorder") && zip_.read("byteorder") != "little") fail("it is from a big-endian machine");
  }

  Archive translate() && {
    constants_ = &unpickler_.read("constants");
    const Pickled& root = unpickler_.read("data");
    if (root.kind != Pickled::Kind::Object) fail("it holds no module");
    program::Code& code = builder_.code;
    code.name = root.text.substr(root.text.rfind('.') + 1);
    add_weights(root, "", code.name, 0);

    const std::string forward = fmt::format("{}.forward", root.text);
    Arguments arguments = add_inputs(definition(forward, true));
    arguments.positional.insert(arguments.positional.begin(), {.kind = Item::Kind::Stored, .stored = &root});
    code.output_nesting = add_outputs(run(definition(forward, true), arguments), "output");
    for (const program::Call& call : code.body.calls) {
      if (call.results.empty()) fail(ErrorKind::NotImplemented, "the results of {} are never unpacked", call.op->name);
    }
    return {std::move(code), unpickler_.origin};
  }

 private:
  /// `name` is qualified, as in "__torch__.models.Net.forward". Empty if there is no such part.
  std::string_view part(const std::string& name, bool is_member) {
    std::size_t dot = name.rfind('.');
    if (is_member && dot != 0 && dot != std::string::npos) dot = name.rfind('.', dot - 1);
    if (dot == std::string::npos) return {};
    std::string path = "code/" + name.substr(0, dot);
    std::ranges::replace(path, '.', '/');
    auto [file, is_new] = outlines_.try_emplace(path += ".py");
    if (is_new && zip_.has(path)) file->second = outline(zip_.read(path));
    const auto found = file->second.find(name.substr(dot + 1));
    return found == file->second.end() ? std::string_view() : found->second;
  }

  const Definition& definition(const std::string& name, bool is_member) {
    const std::string_view text = part(name, is_member);
    if (text.empty()) fail("its code lacks {}", name);
    const auto [place, is_new] = definitions_.try_emplace(text.data());
    if (is_new) builder_.spend(text.size() / 8);
    return is_new ? place->second = parse_definition(text) : place->second;
  }

  std::set<std::string> declared(const Pickled& module, const char* list) {
    std::set<std::string> names;
    const std::string_view line = part(fmt::format("{}.{}", module.text, list), true);
    builder_.spend(module.text.size() + line.size());
    if (line.empty()) return names;
    for (const Expression& name : parse_statement(line).value.parts) names.insert(name.text);
    return names;
  }

  void add_weights(const Pickled& module, const std::string& path, const std::string& scope, int depth) {
    check_nesting(depth, "modules");
    if (!scopes_.emplace(&module, scope).second) return;
    const std::set<std::string> parameters = declared(module, "__parameters__");
    const std::set<std::string> buffers = declared(module, "__buffers__");
    for (std::size_t i = 0; i + 1 < module.items.size(); i += 2) {
      const std::string_view name = module.items[i]->text;
      builder_.spend(1 + (name.size() + scope.size()) / 16);
      const Pickled& member = *module.items[i + 1];
      if (member.kind == Pickled::Kind::Object)
        add_weights(member, joined(path, '.', name), joined(scope, '/', name), depth + 1);
      const bool is_parameter = parameters.contains(std::string(name));
      if (member.kind == Pickled::Kind::Tensor && (is_parameter || buffers.contains(std::string(name))))
        builder_.add_weight(member, joined(path, '.', name), is_parameter ? Role::Parameter : Role::Buffer);
    }
  }

  // Inputs and outputs.

  Arguments add_inputs(const Definition& forward) {
    const Pickled* examples =
        zip_.has("traced_inputs.pkl") ? unpickler_.read("traced_inputs", true).find("forward") : nullptr;
    if (examples && examples->items.size() + 1 != forward.parameters.size()) examples = nullptr;
    Arguments arguments;
    Nesting& nesting = builder_.code.input_nesting = {Nesting::Kind::Tuple};
    for (std::size_t i = 1; i < forward.parameters.size(); ++i) {
      const Definition::Parameter& parameter = forward.parameters[i];
      arguments.positional.push_back(add_input(
          parameter.name, parameter.type, examples ? examples->items[i - 1] : nullptr, nesting.items.emplace_back()));
    }
    return arguments;
  }

  Item add_input(const std::string& name, const Expression& type, const Pickled* example, Nesting& nesting) {
    program::Code& code = builder_.code;
    builder_.spend(name.size());
    if (type.kind == Syntax::Name && type.text == "Tensor") {
      const bool is_known = example && example->kind == Pickled::Kind::Tensor;
      code.inputs.push_back(is_known ? program::Port{name, example->tensor.dtype(), example->tensor.shape()}
                                     : program::Port{.name = name, .shape = {}, .is_known = false});
      return {Item::Kind::Plain, code.body.parameters.emplace_back(code.add_value())};
    }
    const std::string container = type.kind == Syntax::Subscript ? type.parts[0].text : "";
    const bool is_dict = container == "Dict";
    if (container != "Tuple" && !(example && (container == "List" || is_dict))) {
      fail(ErrorKind::NotImplemented, "the input '{}' is no tensor, and no {}", name,
           example ? "tuple, list or dict of tensors" : "tuple of tensors");
    }
    nesting.kind = is_dict ? Nesting::Kind::Dict : (container == "List" ? Nesting::Kind::List : Nesting::Kind::Tuple);
    Item::Sequence sequence{nesting.kind};
    const std::size_t step = is_dict ? 2 : 1;
    const std::size_t count = container == "Tuple" ? type.parts.size() - 1 : example->items.size() / step;
    for (std::size_t i = 0; i < count; ++i) {
      const bool has_example = example && (i + 1) * step <= example->items.size();
      if (is_dict) sequence.keys.emplace_back(example->items[2 * i]->text);
      sequence.items.push_back(add_input(joined(name, '.', is_dict ? sequence.keys[i] : std::to_string(i)),
                                         container == "Tuple" ? type.parts[i + 1] : type.parts.back(),
                                         has_example ? example->items[(i + 1) * step - 1] : nullptr,
                                         nesting.items.emplace_back()));
    }
    nesting.keys = sequence.keys;
    return Item::of(std::move(sequence));
  }

  Nesting add_outputs(const Item& item, const std::string& name) {
    builder_.spend(name.size());
    if (item.is_none()) return {Nesting::Kind::None};
    if (item.kind != Item::Kind::Sequence) {
      builder_.code.body.results.push_back(builder_.reference_of(item));
      builder_.code.outputs.push_back({.name = name, .shape = {}, .is_known = false});
      return {};
    }
    const auto& [kind, items, keys] = *item.sequence;
    Nesting nesting{kind, {}, keys};
    for (std::size_t i = 0; i < items.size(); ++i)
      nesting.items.push_back(add_outputs(items[i], joined(name, '.', keys.empty() ? std::to_string(i) : keys[i])));
    return nesting;
  }

  // Code.

  Item run(const Definition& function, const Arguments& arguments) {
    Variables variables;
    for (const auto& [name, item] : arguments.keywords) variables[name] = item;
    for (std::size_t i = 0; i < function.parameters.size(); ++i) {
      const auto& [name, type, fallback] = function.parameters[i];
      builder_.spend(1);
      if (i < arguments.positional.size()) variables[name] = arguments[i];
      if (!variables.contains(name) && !fallback.empty()) variables[name] = evaluate(fallback[0], {});
    }
    for (const auto& [target, value] : function.body) {
      Item result = evaluate(value, variables);
      if (target.text == "return") return result;
      if (target.kind == Syntax::Name) {
        variables[target.text] = std::move(result);
      } else if (target.kind == Syntax::Tuple) {
        const std::vector<Item> items = builder_.unpack(result, target.parts.size());
        for (std::size_t i = 0; i < items.size(); ++i) variables[target.parts[i].text] = items[i];
      } else {
        fail(ErrorKind::NotImplemented, "its code assigns to an attribute or an item, which no trace does");
      }
    }
    return {};
  }

  Item evaluate(const Expression& expression, const Variables& variables) {
    if (++depth_ > kMostDepth) fail("its calls are nested more than {} deep, which is the limit", kMostDepth);
    Item result = evaluate_kind(expression, variables);
    builder_.spend(1 + result.name.size() / 16 + (result.as<std::string>() ? result.as<std::string>()->size() : 0));
    --depth_;
    return result;
  }

  Item evaluate_kind(const Expression& expression, const Variables& variables) {
    const auto& [kind, text, parts, number] = expression;
    switch (kind) {
      case Syntax::Number: return Item::constant(number);
      case Syntax::String: return Item::constant(text);
      case Syntax::Name:
        if (variables.contains(text)) return variables.at(text);
        if (text == "True" || text == "False") return Item::constant(Scalar(text == "True"));
        return text == "None" ? Item() : Item{.kind = Item::Kind::Name, .name = text};
      case Syntax::Attribute: return attribute(evaluate(parts[0], variables), text);
      case Syntax::Subscript: return subscript(evaluate(parts[0], variables), evaluate(parts.back(), variables));
      case Syntax::Call: return call(parts, variables);
      default: break;
    }
    const bool is_dict = kind == Syntax::Dict;
    Item::Sequence sequence{is_dict ? Nesting::Kind::Dict
                                    : (kind == Syntax::List ? Nesting::Kind::List : Nesting::Kind::Tuple)};
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Item item = evaluate(parts[i], variables);
      if (!is_dict || i % 2 == 1) {
        sequence.items.push_back(item);
      } else {
        sequence.keys.push_back(string_in(item));
      }
    }
    return Item::of(std::move(sequence));
  }

  static const std::string& string_in(const Item& item) {
    if (!item.as<std::string>()) fail(ErrorKind::NotImplemented, "its code has a key or a name that is no string");
    return *item.as<std::string>();
  }

  Item item_of(const Pickled& value, int depth = 0) {
    check_nesting(depth, "attributes");
    builder_.spend(1 + value.text.size() / 16);
    switch (value.kind) {
      case Pickled::Kind::None: return {};
      case Pickled::Kind::Number: return Item::constant(value.number);
      case Pickled::Kind::String: return Item::constant(std::string(value.text));
      case Pickled::Kind::Tuple:
      case Pickled::Kind::List: break;
      default: return {.kind = Item::Kind::Stored, .stored = &value};
    }
    Item::Sequence sequence;
    for (const Pickled* item : value.items) sequence.items.push_back(item_of(*item, depth + 1));
    return Item::of(std::move(sequence));
  }

  Item attribute(const Item& owner, const std::string& name) {
    if (owner.kind == Item::Kind::Stored && owner.stored->kind == Pickled::Kind::Object) {
      builder_.spend(owner.stored->items.size() / 16);
      if (const Pickled* member = owner.stored->find(name)) return item_of(*member);
      return {
          .kind = Item::Kind::Name, .stored = owner.stored, .name = joined(std::string(owner.stored->text), '.', name)};
    }
    if (owner.kind != Item::Kind::Name)
      fail(ErrorKind::NotImplemented, "its code reads the attribute '{}' of a value", name);
    if (owner.name != "CONSTANTS") return {.kind = Item::Kind::Name, .name = joined(owner.name, '.', name)};
    std::size_t index = SIZE_MAX;
    if (name.starts_with('c')) std::from_chars(name.data() + 1, name.data() + name.size(), index);
    if (index >= constants_->items.size()) fail("it lacks the constant {}", name);
    Item constant = item_of(*constants_->items[index]);
    constant.name = owner.name;
    return constant;
  }

  Item subscript(const Item& container, const Item& key) {
    const std::vector<Item>& items = container.items();
    const std::vector<std::string>& keys = container.sequence->keys;
    builder_.spend(keys.size());
    int64_t index = keys.empty() ? key.number().integer() : std::ranges::find(keys, string_in(key)) - keys.begin();
    if (index < 0) index += std::ssize(items);
    if (index < 0 || index >= std::ssize(items)) fail("its code takes an item that is not there");
    return items[index];
  }

  Item call(const std::vector<Expression>& parts, const Variables& variables) {
    const Item callee = evaluate(parts[0], variables);
    if (callee.kind != Item::Kind::Name) fail(ErrorKind::NotImplemented, "its code calls what is no function");
    const std::string& name = callee.name;
    if (name == "annotate" && parts.size() == 3) {
      Item value = evaluate(parts[2], variables);
      const bool is_number = parts[1].text == "number" || parts[1].text == "float" || parts[1].text == "int";
      if (!is_number || !value.is_tensor()) return value;
      return builder_.number_in(value, parts[1].text == "int" ? Reference::Kind::Int : Reference::Kind::Float);
    }
    Arguments arguments;
    if (callee.stored) arguments.positional.push_back({.kind = Item::Kind::Stored, .stored = callee.stored});
    for (auto part = parts.begin() + 1; part != parts.end(); ++part) {
      if (part->kind == Syntax::Keyword) {
        arguments.keywords.emplace_back(part->text, evaluate(part->parts[0], variables));
      } else {
        arguments.positional.push_back(evaluate(*part, variables));
      }
    }
    if (!callee.stored && !name.starts_with("__torch__.")) return call_builtin(name, arguments);
    if (!callee.stored && part(name, false).ends_with("(NamedTuple):\n"))
      return Item::of({Nesting::Kind::Tuple, arguments.positional});
    const std::string outer = std::exchange(builder_.scope, callee.stored ? scopes_[callee.stored] : builder_.scope);
    builder_.spend(outer.size() / 16);
    Item result = run(definition(name, callee.stored != nullptr), arguments);
    builder_.scope = outer;
    return result;
  }

  Item call_builtin(const std::string& name, const Arguments& arguments) {
    if (name == "getattr") return attribute(arguments[0], string_in(arguments[1]));
    if (name == "int" || name == "torch.Int") return builder_.number_in(arguments[0], Reference::Kind::Int);
    if (name == "float" || name == "torch.item") return builder_.number_in(arguments[0], Reference::Kind::Float);
    if (name == "torch.device" || name == "ops.prim.device") return {};
    if (name == "ops.prim.NumToTensor") {
      const auto* size = std::get_if<Reference>(&arguments[0].argument);
      if (size ? size->kind != Reference::Kind::Int : !arguments[0].number().is_integral())
        fail(ErrorKind::NotImplemented, "it calls prim::NumToTensor on what is no integer");
      return {.kind = Item::Kind::Size, .argument = arguments[0].argument, .may_be_negative = !size};
    }
    for (const std::string_view prefix : {"torch.", "ops.aten."}) {
      if (name.starts_with(prefix)) return call_aten(builder_, name.substr(prefix.size()), arguments);
    }
    fail(ErrorKind::NotImplemented, "it calls {}, which is not supported", name);
  }

  Zip zip_;
  Unpickler unpickler_;
  Builder builder_;
  const Pickled* constants_ = nullptr;
  /// By the path of a file, and by where a definition's text starts.
  std::map<std::string, std::map<std::string, std::string_view>> outlines_;
  std::map<const char*, Definition> definitions_;
  std::unordered_map<const Pickled*, std::string> scopes_;
  int depth_ = 0;
};

}  // namespace

Archive read(std::string_view bytes) { return Translator(bytes).translate(); }

}  // namespace treadle::torchscript
