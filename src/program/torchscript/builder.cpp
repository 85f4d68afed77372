#include "program/torchscript/builder.hpp"

#include "core/fail.hpp"
#include "program/file.hpp"

namespace treadle::torchscript {
namespace {

using program::Reference;
using table::Boxed;

constexpr std::size_t kMostSteps = 5'000'000;

std::string memory_format_numbered(int64_t number) {
  constexpr const char* kNames[] = {"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"};
  if (number < 0 || number >= std::ssize(kNames)) fail("there is no memory format {}", number);
  return kNames[number];
}

}  // namespace

Item Item::of(Sequence sequence) {
  int depth = 1;
  for (const Item& item : sequence.items) depth = std::max(depth, item.depth + 1);
  if (depth > program::kMaxNesting)
    fail("its lists are nested more than {} deep, which is the limit", program::kMaxNesting);
  return {.kind = Kind::Sequence, .sequence = std::make_shared<const Sequence>(std::move(sequence)), .depth = depth};
}

bool Item::is_tensor() const {
  const auto* reference = std::get_if<Reference>(&argument);
  if (kind == Kind::Plain) return reference && reference->kind == Reference::Kind::Tensor;
  return kind == Kind::Size || (kind == Kind::Stored && stored->kind == Pickled::Kind::Tensor);
}

const Scalar& Item::number() const {
  if (!as<Scalar>()) fail("expected a plain number");
  return *as<Scalar>();
}

const std::vector<Item>& Item::items() const {
  if (kind != Kind::Sequence) fail("expected a list or a tuple");
  return sequence->items;
}

const Item& Arguments::operator[](std::size_t position) const {
  static const Item kNone;
  return position < positional.size() ? positional[position] : kNone;
}

void Builder::spend(std::size_t steps) {
  steps_ += steps;
  if (steps_ > kMostSteps) fail("reading its code takes over {} steps, which is the limit", kMostSteps);
}

void Builder::add_weight(const Pickled& tensor, std::string name, program::Weight::Role role) {
  spend(name.size());
  code.weights.push_back({std::move(name), role, code.add_value(), tensor.tensor});
  weights_.emplace(&tensor, code.weights.back().reference);
}

Reference Builder::reference_of(const Item& item) {
  if (item.kind == Item::Kind::Size) {
    const Arguments arguments{{Item::of({}), {Item::Kind::Plain, item.argument}},
                              {{"dtype", Item::constant(DType::Int64)}}};
    return reference_of(call("full", arguments));
  }
  if (item.kind == Item::Kind::Stored && item.is_tensor()) {
    if (!weights_.contains(item.stored))
      add_weight(*item.stored, fmt::format("constant_{}", code.weights.size()), program::Weight::Role::Constant);
    return weights_.at(item.stored);
  }
  if (item.kind != Item::Kind::Plain || !std::holds_alternative<Reference>(item.argument))
    fail(ErrorKind::NotImplemented, "expected a tensor");
  return std::get<Reference>(item.argument);
}

program::Argument Builder::argument_of(const Item& item, bool is_in_list) {
  spend(1 + (item.as<std::string>() ? item.as<std::string>()->size() : 0));
  if (item.kind == Item::Kind::Plain) return item.argument;
  if (item.kind != Item::Kind::Sequence || is_in_list) return reference_of(item);
  program::List items;
  for (const Item& each : item.items()) items.push_back(argument_of(each, true));
  return items;
}

Item Builder::call(std::string_view name, const Arguments& arguments) {
  program::List positional;
  for (const Item& item : arguments.positional) positional.push_back(argument_of(item));
  program::Keywords keywords;
  for (const auto& [keyword, item] : arguments.keywords) {
    if (keyword == "layout" && !item.is_none() && !item.number().equals(0))
      fail(ErrorKind::NotImplemented, "sparse layouts are not supported");
    // A program is tied to no device.
    if (keyword == "layout" || keyword == "device" || keyword == "pin_memory" || keyword == "implicit") continue;
    program::Argument& argument = keywords.emplace_back(keyword, argument_of(item)).second;
    if (keyword == "dtype" && item.as<Scalar>()) argument = Boxed(dtype_numbered(item.number().integer()));
    if (keyword == "memory_format" && item.as<Scalar>())
      argument = Boxed(memory_format_numbered(item.number().integer()));
  }
  std::vector<program::Call>& calls = code.body.calls;
  if (std::ssize(calls) >= program::kMaxCalls)
    fail("it has more than {} calls, which is the limit", program::kMaxCalls);
  program::Call& made = calls.emplace_back(program::make_call(name, std::move(positional), std::move(keywords)));
  spend(scope.size() / 16);
  made.scope = scope;
  if (made.op->result == table::Type::Tensors) return {.kind = Item::Kind::Results, .call = calls.size() - 1};
  const bool is_tensor = made.op->result == table::Type::Tensor;
  made.results = {code.add_value(is_tensor ? Reference::Kind::Tensor : Reference::Kind::Int)};
  return {Item::Kind::Plain, made.results[0]};
}

Item Builder::number_in(const Item& item, Reference::Kind kind) {
  if (item.kind == Item::Kind::Size) return {Item::Kind::Plain, item.argument};
  if (!item.is_tensor()) fail(ErrorKind::NotImplemented, "only a tensor can be converted to a number");
  call("program.item", {{kind == Reference::Kind::Int ? call("Tensor.long", {{item}}) : item}});
  Reference& result = code.body.calls.back().results[0];
  result.kind = kind;
  return {Item::Kind::Plain, result};
}

std::vector<Item> Builder::unpack(const Item& item, std::size_t count) {
  spend(count);
  std::vector<Item> items;
  if (item.kind == Item::Kind::Results) {
    std::vector<Reference>& results = code.body.calls[item.call].results;
    for (std::size_t i = results.empty() ? 0 : count; i < count; ++i) results.push_back(code.add_value());
    for (const Reference result : results) items.push_back({Item::Kind::Plain, result});
  } else {
    items = item.items();
  }
  if (items.size() != count) fail("cannot unpack {} values into {}", items.size(), count);
  return items;
}

}  // namespace treadle::torchscript
