#include "program/torchscript/pickle.hpp"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "checkpoint/safetensors.hpp"
#include "checkpoint/sharing.hpp"
#include "core/fail.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::torchscript {
namespace {

using Kind = Pickled::Kind;
using Items = std::vector<const Pickled*>;

constexpr std::size_t kMostOpcodes = 5'000'000;

/// By their numbers, with the name that the class of a storage starts with.
constexpr std::pair<std::string_view, std::optional<DType>> kDTypes[] = {{"Byte", DType::UInt8},
                                                                         {"Char", DType::Int8},
                                                                         {"Short", DType::Int16},
                                                                         {"Int", DType::Int32},
                                                                         {"Long", DType::Int64},
                                                                         {"Half", DType::Float16},
                                                                         {"Float", DType::Float32},
                                                                         {"Double", DType::Float64},
                                                                         {"ComplexHalf", {}},
                                                                         {"ComplexFloat", DType::Complex64},
                                                                         {"ComplexDouble", DType::Complex128},
                                                                         {"Bool", DType::Bool},
                                                                         {"QInt8", {}},
                                                                         {"QUInt8", {}},
                                                                         {"QInt32", {}},
                                                                         {"BFloat16", DType::BFloat16}};

const Pickled& expect(const Pickled* value, Kind kind) {
  if (value->kind != kind) fail("one of its pickles is corrupt");
  return *value;
}

const Items& fields_of(const Pickled* tuple, std::size_t least) {
  if (expect(tuple, Kind::Tuple).items.size() < least) fail("one of its pickles is corrupt");
  return tuple->items;
}

int64_t integer_of(const Pickled* value) { return expect(value, Kind::Number).number.integer(); }

DType dtype_stored_by(const Pickled* storage_class) {
  const std::string_view name = expect(storage_class, Kind::Global).text;
  for (const auto& [start, dtype] : kDTypes) {
    if (dtype && name == fmt::format("torch.{}Storage", start)) return *dtype;
  }
  fail(ErrorKind::NotImplemented, "{} is not supported", name);
}

Shape shape_of(const Pickled* tuple) {
  if (fields_of(tuple, 0).size() > safetensors::kMaxRank)
    fail("a tensor has over {} dimensions, which is the limit", safetensors::kMaxRank);
  Shape shape;
  for (const Pickled* size : tuple->items) shape.push_back(integer_of(size));
  return shape;
}

}  // namespace

DType dtype_numbered(int64_t number) {
  if (number < 0 || number >= std::ssize(kDTypes) || !kDTypes[number].second)
    fail(ErrorKind::NotImplemented, "the dtype number {} is not supported", number);
  return *kDTypes[number].second;
}

const Pickled* Pickled::find(std::string_view key) const {
  for (std::size_t i = 0; (kind == Kind::Dict || kind == Kind::Object) && i + 1 < items.size(); i += 2) {
    if (items[i]->kind == Kind::String && items[i]->text == key) return items[i + 1];
  }
  return nullptr;
}

/// The opcodes of protocol 2 that TorchScript writes.
class Unpickler::Machine {
 public:
  Machine(Unpickler& owner, const std::string& name, bool are_shapes)
      : owner_(owner), folder_(name), are_shapes_(are_shapes), input_{owner.zip_.read(name + ".pkl")} {}

  const Pickled& run() {
    for (std::size_t count = 0; count < kMostOpcodes; ++count) {
      const auto opcode = static_cast<unsigned char>(input_.integer(1));
      if (opcode == '.') return *pop();
      step(opcode);
    }
    fail("a pickle has over {} opcodes, which is the limit", kMostOpcodes);
  }

 private:
  void step(unsigned char opcode) {
    switch (opcode) {
      case 0x80: input_.take(1); return;
      case '(': return marks_.push_back(stack_.size());
      case 'N': return push({});
      case 0x88:
      case 0x89: return push({Kind::Number, opcode == 0x88});
      case 'K': return push({Kind::Number, input_.integer(1)});
      case 'M': return push({Kind::Number, input_.integer(2)});
      case 'J': return push({Kind::Number, static_cast<std::int32_t>(input_.integer(4))});
      case 0x8a:
        if (input_.integer(1) != 8) fail("a pickle has an integer of other than 64 bits");
        return push({Kind::Number, static_cast<int64_t>(input_.integer(8))});
      case 'G': return push({Kind::Number, std::bit_cast<double>(__builtin_bswap64(input_.integer(8)))});
      case 'X': return push({.kind = Kind::String, .text = input_.take(input_.integer(4))});
      case 'c': return push({.kind = Kind::Global, .text = global_name()});
      case ']': return push({Kind::List});
      case '}': return push({Kind::Dict});
      case ')': return push({Kind::Tuple});
      case 't': return push({.kind = Kind::Tuple, .items = pop_marked()});
      case 0x85:
      case 0x86:
      case 0x87: return push({.kind = Kind::Tuple, .items = pop(opcode - 0x84)});
      case 'a': return extend(pop(1), Kind::List);
      case 'e': return extend(pop_marked(), Kind::List);
      case 's': return extend(pop(2), Kind::Dict);
      case 'u': return extend(pop_marked(), Kind::Dict);
      case 'q':
      case 'r': memo_[input_.integer(opcode == 'q' ? 1 : 4)] = top(); return;
      case 'h':
      case 'j': return recall(input_.integer(opcode == 'h' ? 1 : 4));
      case 0x81: return push({.kind = Kind::Object, .text = expect(pop(2)[0], Kind::Global).text});
      case 'b': return build();
      case 'Q': return push_storage(fields_of(pop(), 5));
      case 'R': return reduce();
      default: fail("a pickle has the opcode {:#x}, which TorchScript does not write", opcode);
    }
  }

  void push(Pickled value) { stack_.push_back(&owner_.values_.emplace_back(std::move(value))); }

  void push_storage(const Items& id) { push({.kind = Kind::Storage, .items = {id.begin(), id.begin() + 5}}); }

  Pickled* top() {
    if (stack_.empty()) fail("one of its pickles is corrupt");
    return stack_.back();
  }

  Items pop(std::size_t count) {
    if (count > stack_.size()) fail("one of its pickles is corrupt");
    Items items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  const Pickled* pop() { return pop(1)[0]; }

  Items pop_marked() {
    if (marks_.empty()) fail("one of its pickles is corrupt");
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return pop(stack_.size() - mark);
  }

  void recall(std::uint64_t index) {
    if (!memo_.contains(index)) fail("one of its pickles is corrupt");
    stack_.push_back(memo_[index]);
  }

  void extend(const Items& items, Kind kind) {
    expect(top(), kind);
    top()->items.insert(top()->items.end(), items.begin(), items.end());
  }

  std::string_view global_name() {
    std::string& name = owner_.names_.emplace_back(input_.take(input_.rest.find('\n')));
    input_.take(1);
    name.append(".").append(input_.take(input_.rest.find('\n')));
    input_.take(1);
    return name;
  }

  void build() {
    Pickled* state = top();
    pop();
    expect(top(), Kind::Object);
    if (state->kind != Kind::Dict)
      fail(ErrorKind::NotImplemented, "{} restores itself by code, as quantized layers do", top()->text);
    top()->items = std::move(state->items);
  }

  void reduce() {
    const Items call = pop(2);
    const std::string_view name = expect(call[0], Kind::Global).text;
    if (name == "torch._utils._rebuild_tensor_v2") return push({.kind = Kind::Tensor, .tensor = tensor(call[1])});
    if (name == "collections.OrderedDict") return push({Kind::Dict});
    // These only say what type their argument has.
    if (!name.starts_with("torch.jit._pickle.") && name != "torch.device")
      fail(ErrorKind::NotImplemented, "it holds what {} makes, which is not supported", name);
    stack_.push_back(const_cast<Pickled*>(fields_of(call[1], 1)[0]));
  }

  /// `id` is "storage", the class, the key, the device and the number of elements.
  Tensor storage(const Items& id, const std::string& member) {
    const DType dtype = dtype_stored_by(id[1]);
    Tensor& elements = owner_.tensors_[member];
    if (elements.defined() && elements.dtype() != dtype) fail("'{}' is used with two dtypes", member);
    if (elements.defined()) return elements;
    const std::string_view bytes = owner_.zip_.read(member);
    const Shape shape{static_cast<int64_t>(bytes.size() / itemsize(dtype))};

    const std::string_view device = expect(id[3], Kind::String).text;
    if (owner_.origin == "cpu") owner_.origin = device.substr(0, device.find(':'));
    return elements = from_host(bytes.data(), shape, dtype);
  }

  /// From the storage, the offset, the sizes, the strides and `requires_grad`.
  Tensor tensor(const Pickled* arguments) {
    const Items& fields = fields_of(arguments, 5);
    const Items& id = expect(fields[0], Kind::Storage).items;
    if (are_shapes_) return empty(shape_of(fields[2]), {.dtype = dtype_stored_by(id[1]), .device = DeviceType::Meta});
    const std::string member = fmt::format("{}/{}", folder_, expect(id[2], Kind::String).text);
    const Tensor elements = storage(id, member);
    Layout layout;
    layout.offset = integer_of(fields[1]);
    layout.shape = shape_of(fields[2]);
    layout.strides = shape_of(fields[3]);
    const bool requires_grad = integer_of(fields[4]) != 0;
    Tensor& known = owner_.tensors_[fmt::format("{} {} {} {} {}", layout.offset, layout.shape, layout.strides,
                                                requires_grad, member)];
    if (!known.defined()) known = checkpoint::checked_view(elements, layout).requires_grad_(requires_grad);
    return known;
  }

  Unpickler& owner_;
  std::string folder_;
  bool are_shapes_;
  Cursor input_;
  std::vector<Pickled*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, Pickled*> memo_;
};

const Pickled& Unpickler::read(const std::string& name, bool are_shapes) {
  return Machine(*this, name, are_shapes).run();
}

}  // namespace treadle::torchscript
