#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "checkpoint/json.hpp"
#include "checkpoint/safetensors.hpp"
#include "core/fail.hpp"
#include "program/file.hpp"

// Every call goes through `make_call`, which is what makes its arguments safe to hand to the op.

namespace treadle::program {
namespace {

using table::Boxed;

template <class Item>
std::vector<Item> list_of(const State& list, const auto& decode_item) {
  std::vector<Item> items;
  for (const State& item : list.as<State::List>()) items.push_back(decode_item(item));
  return items;
}

/// A field that this reader does not know may change what the program means.
void check_fields(const State& object, std::initializer_list<std::string_view> known) {
  for (const auto& [key, value] : object.as<State::Dict>()) {
    if (std::ranges::find(known, key.as<std::string>()) == known.end())
      fail("the field '{}' is unknown; a newer Treadle may read it", key.as<std::string>());
  }
}

/// The only member of an object.
std::pair<std::string_view, const State&> untag(const State& object) {
  const auto& members = object.as<State::Dict>();
  if (members.size() != 1) fail("found an object of {} members in place of one", members.size());
  return {members.front().first.as<std::string>(), members.front().second};
}

template <class Enum>
Enum named(const auto& names, std::string_view name, const char* what) {
  const auto* found = std::ranges::find(names, name);
  if (found == std::end(names)) fail("'{}' is no {}", name, what);
  return static_cast<Enum>(found - std::begin(names));
}

bool flag(const State& object, const char* key) { return object.find(key) && object.at(key).as<bool>(); }

void check_depth(int depth, const char* what) {
  if (depth > kMaxNesting) fail("its {} are nested more than {} deep, which is the limit", what, kMaxNesting);
}

Port decode_port(const State& fields) {
  if (!fields.find("dtype") && !fields.find("shape"))
    return {.name = fields.at("name").as<std::string>(), .shape = {}, .is_known = false};
  Port port{fields.at("name").as<std::string>(), json::to_dtype(fields.at("dtype")),
            json::to_shape(fields.at("shape"))};
  if (port.shape.size() > safetensors::kMaxRank)
    fail("'{}' has {} dimensions, and the limit is {}", port.name, port.shape.size(), safetensors::kMaxRank);
  if (std::ranges::any_of(port.shape, [](int64_t size) { return size < -1; }))
    fail("'{}' has the impossible shape {}", port.name, port.shape);
  return port;
}

Nesting decode_nesting(const State& node, int depth = 0) {
  check_depth(depth, "inputs or outputs");
  if (node.is<State::None>()) return {Nesting::Kind::None};
  if (node.is<std::string>() && node.as<std::string>() == "tensor") return {};
  const auto [tag, content] = untag(node);
  const auto decode_item = [&](const State& item) { return decode_nesting(item, depth + 1); };
  if (tag == "tuple" || tag == "list")
    return {tag == "tuple" ? Nesting::Kind::Tuple : Nesting::Kind::List, list_of<Nesting>(content, decode_item)};
  if (tag != "dict") fail("'{}' is no container of inputs or outputs", tag);
  Nesting dict{Nesting::Kind::Dict};
  std::unordered_set<std::string_view> keys;
  for (const auto& [key, item] : content.as<State::Dict>()) {
    if (!keys.insert(key.as<std::string>()).second) fail("a dict has the key '{}' twice", key.as<std::string>());
    dict.keys.push_back(key.as<std::string>());
    dict.items.push_back(decode_item(item));
  }
  return dict;
}

/// Numbers the values anew, so that no number in a file sets the size of anything.
class Decoder {
 public:
  Code decode(const State& fields) && {
    check_fields(fields, {"name", "inputs", "outputs", "input_nesting", "output_nesting", "weights", "body"});
    code_.name = fields.at("name").as<std::string>();
    code_.inputs = list_of<Port>(fields.at("inputs"), decode_port);
    code_.outputs = list_of<Port>(fields.at("outputs"), decode_port);
    code_.input_nesting = decode_nesting(fields.at("input_nesting"));
    code_.output_nesting = decode_nesting(fields.at("output_nesting"));
    if (code_.input_nesting.kind != Nesting::Kind::Tuple) fail("its inputs are not nested in a tuple");
    code_.weights = list_of<Weight>(fields.at("weights"), [&](const State& weight) { return decode_weight(weight); });
    code_.body = decode_block(fields.at("body"));
    return std::move(code_);
  }

 private:
  struct Definition {
    Reference value;
    bool is_visible = true;
  };

  Reference define(int64_t number, Reference::Kind kind) {
    const Reference value = code_.add_value(kind);
    const auto [place, is_new] = definitions_.try_emplace(number, Definition{value});
    if (!is_new) fail("the value %{} is defined twice", number);
    visible_.push_back(&place->second);
    return value;
  }

  std::vector<Reference> define_all(const State& list) {
    return list_of<Reference>(list, [&](const State& item) {
      if (!item.is<State::Dict>()) return define(item.as<int64_t>(), Reference::Kind::Tensor);
      const auto [kind, number] = untag(item);
      return define(number.as<int64_t>(), named<Reference::Kind>(kKindNames, kind, "kind of value"));
    });
  }

  Reference use(const State& number) const {
    const auto found = definitions_.find(number.as<int64_t>());
    if (found == definitions_.end() || !found->second.is_visible)
      fail("the value %{} is used where it is not defined", number.as<int64_t>());
    return found->second.value;
  }

  Weight decode_weight(const State& fields) {
    return {fields.at("name").as<std::string>(),
            named<Weight::Role>(kRoleNames, fields.at("role").as<std::string>(), "role of a weight"),
            define(fields.at("value").as<int64_t>(), Reference::Kind::Tensor),
            {}};
  }

  Block decode_block(const State& fields) {
    check_depth(depth_++, "blocks");
    const std::size_t outer_count = visible_.size();
    Block block;
    block.parameters = define_all(fields.at("parameters"));
    if (std::ranges::any_of(block.parameters, [](Reference value) { return value.kind != Reference::Kind::Tensor; }))
      fail("a block has a parameter that is no tensor");
    const State& calls = fields.at("calls");
    call_count_ += std::ssize(calls.as<State::List>());
    if (call_count_ > kMaxCalls) fail("it has more than {} calls, which is the limit", kMaxCalls);
    block.calls = list_of<Call>(calls, [&](const State& call) { return decode_call(call); });
    block.results = list_of<Reference>(fields.at("results"), [&](const State& number) { return use(number); });
    for (; visible_.size() > outer_count; visible_.pop_back()) visible_.back()->is_visible = false;
    --depth_;
    return block;
  }

  Call decode_call(const State& fields) {
    check_fields(fields, {"op", "arguments", "results", "in_place", "no_grad", "row_major", "autocast", "scope"});
    const auto& name = fields.at("op").as<std::string>();
    Keywords keywords;
    for (const auto& [key, value] : fields.at("arguments").as<State::Dict>()) {
      if (key.as<std::string>() == "device" && !value.is<State::None>())
        fail("{} names a device, which no program may", name);
      keywords.emplace_back(key.as<std::string>(), decode_argument(value));
    }
    Call call = resolve(name, std::move(keywords));
    call.results = define_all(fields.at("results"));
    call.in_place |= flag(fields, "in_place");
    call.no_grad = flag(fields, "no_grad");
    call.row_major = flag(fields, "row_major");
    if (const State* dtype = fields.find("autocast")) call.autocast = json::to_dtype(*dtype);
    if (call.autocast && !is_floating(*call.autocast)) fail("{} cannot autocast to {}", name, *call.autocast);
    if (const State* scope = fields.find("scope")) call.scope = scope->as<std::string>();
    return call;
  }

  static Call resolve(const std::string& name, Keywords keywords) try {
    Call call = make_call(name, {}, std::move(keywords));
    if (!may_be_stored(*call.op)) fail("it calls {}, which no program may", name);
    return call;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::NotImplemented) throw;
    fail("it calls the unknown op '{}'; a newer Treadle may have it", name);
  }

  Argument decode_argument(const State& node) {
    if (node.is<State::List>())
      return list_of<Argument>(node, [&](const State& item) { return decode_argument(item); });
    if (node.is<State::None>()) return Boxed();
    if (node.is<bool>()) return Boxed(Scalar(node.as<bool>()));
    if (node.is<int64_t>()) return Boxed(Scalar(node.as<int64_t>()));
    if (node.is<double>()) return Boxed(Scalar(node.as<double>()));
    if (node.is<std::string>()) return Boxed(node.as<std::string>());
    const auto [tag, content] = untag(node);
    if (tag == "value") return use(content);
    if (tag == "float") return Boxed(Scalar(json::to_float(node)));
    if (tag == "dtype") return Boxed(json::to_dtype(content));
    if (tag == "block") return std::make_shared<const Block>(decode_block(content));
    if (tag != "complex") fail("'{}' is no kind of argument; a newer Treadle may know it", tag);
    const std::vector<double> parts = list_of<double>(content, json::to_float);
    if (parts.size() != 2) fail("a complex number has {} parts", parts.size());
    return Boxed(Scalar::complex(parts[0], parts[1]));
  }

  Code code_;
  /// By their numbers in the file.
  std::unordered_map<int64_t, Definition> definitions_;
  /// Those of the blocks that are open, in order.
  std::vector<Definition*> visible_;
  int64_t call_count_ = 0;
  int depth_ = 0;
};

}  // namespace

bool may_be_stored(const table::Op& op) {
  constexpr std::string_view kRefused[] = {"read_idx", "read_mnist", "set_printoptions", "graph_copy"};
  return std::ranges::find(kRefused, op.name) == std::end(kRefused);
}

Code decode(const State& description) { return Decoder().decode(description); }

}  // namespace treadle::program
