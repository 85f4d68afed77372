#include "engine/recording.hpp"

#include <algorithm>
#include <bit>

// A node is its header, shape and attributes, and then for each operand a header, the shape unless it is the node's
// own, and the strides if it has any.

namespace treadle::engine {
namespace {

using ir::Word;

struct NodeHeader {
  ir::Prim prim;
  DType dtype;
  std::uint8_t held;
  std::uint8_t operands;
  std::uint16_t rank;
  std::uint16_t attributes;
};

struct OperandHeader {
  ir::NodeId node;
  DType dtype;
  std::uint8_t strided;
  std::uint16_t rank;
};

Word* put(Word* out, const Shape& numbers) {
  for (const int64_t number : numbers) *out++ = number;
  return out;
}

Shape take(const Word*& in, std::size_t count) {
  in += count;
  return {in - count, in};
}

/// Calls `visit(word)` with the address of each operand's header, of the node whose own header is at `node`.
template <class Visitor>
void for_each_operand(const Word* node, const Visitor& visit) {
  const auto header = std::bit_cast<NodeHeader>(*node);
  const Word* word = node + 1 + header.rank + header.attributes;
  for (int i = 0; i < header.operands; ++i) {
    visit(word);
    const auto operand = std::bit_cast<OperandHeader>(*word);
    word += 1 + (!ir::is_elementwise(header.prim) + operand.strided) * operand.rank;
  }
}

void decode_node(const Word* in, ir::Node& node, std::int32_t& next_argument) {
  const auto header = std::bit_cast<NodeHeader>(*in++);
  node.prim = header.prim;
  node.dtype = header.dtype;
  node.held = header.held != 0;
  node.shape = take(in, header.rank);
  node.attributes = take(in, header.attributes);
  node.operands.resize(header.operands);
  for (ir::Use& use : node.operands) {
    const auto operand = std::bit_cast<OperandHeader>(*in++);
    use.node = operand.node;
    use.dtype = operand.dtype;
    use.layout = Layout::dense(ir::is_elementwise(node.prim) ? node.shape : take(in, operand.rank));
    if (operand.strided) use.layout.strides = take(in, operand.rank);
    use.argument = operand.strided || use.is_scalar() ? next_argument++ : ir::kNone;
  }
}

}  // namespace

Word* Recording::start_node(std::size_t most_words) {
  if (used_ + most_words > words_.size()) [[unlikely]]
    words_.resize(2 * (used_ + most_words));
  node_starts_.push_back(static_cast<std::uint32_t>(used_));
  return words_.data() + used_;
}

void Recording::append(ir::Prim prim, DType dtype, const Shape& shape, std::span<const Source> sources,
                       const ir::NodeId* producers, const ir::Attributes& attributes) {
  std::size_t most_words = 1 + shape.size() + attributes.size();
  for (const Source& source : sources) most_words += 1 + 2 * source.shape->size();
  Word* out = start_node(most_words);
  *out++ = std::bit_cast<Word>(NodeHeader{prim, dtype, 0, static_cast<std::uint8_t>(sources.size()),
                                          static_cast<std::uint16_t>(shape.size()),
                                          static_cast<std::uint16_t>(attributes.size())});
  out = put(put(out, shape), attributes);
  for (const Source& source : sources) {
    *out++ = std::bit_cast<Word>(OperandHeader{*producers++, source.dtype, source.strides != nullptr,
                                               static_cast<std::uint16_t>(source.shape->size())});
    if (!ir::is_elementwise(prim)) out = put(out, *source.shape);
    if (source.strides) out = put(out, *source.strides);
    if (source.strides || !source.value) arguments_.push_back(source.argument);
  }
  used_ = out - words_.data();
}

void Recording::append_input(DType dtype, int64_t size) {
  Word* out = start_node(2);
  out[0] = std::bit_cast<Word>(NodeHeader{ir::Prim::Input, dtype, 0, 0, 1, 0});
  out[1] = size;
  used_ += 2;
}

ir::Prim Recording::prim_of(ir::NodeId id) const { return std::bit_cast<NodeHeader>(words_[node_starts_[id]]).prim; }

void Recording::mark_held(ir::NodeId id) {
  constexpr auto kHeld = std::bit_cast<Word>(NodeHeader{{}, {}, 1, 0, 0, 0});
  words_[node_starts_[id]] |= kHeld;
}

std::span<const Word> Recording::key(Word settings) {
  words_[0] = settings;
  return {words_.data(), used_};
}

ir::Graph Recording::decode() const {
  ir::Graph graph(node_starts_.size());
  std::int32_t next_argument = 0;
  for (std::size_t id = 0; id < graph.size(); ++id) decode_node(&words_[node_starts_[id]], graph[id], next_argument);
  return graph;
}

std::vector<bool> Recording::resized_since(std::span<const Word> key) const {
  if (key.size() != used_ || key[0] != words_[0]) return {};
  std::vector<bool> is_changed(node_starts_.size());
  const Word* const words = words_.data();
  const Word* const end = words + used_;
  for (const Word* word = words;;) {
    word = std::mismatch(word, end, key.begin() + (word - words)).first;
    if (word == end) return is_changed;
    const auto next = std::ranges::upper_bound(node_starts_, word - words);
    auto id = static_cast<ir::NodeId>(next - node_starts_.begin() - 1);
    // With the same headers, the next node starts at the same word in both.
    bool is_alike = words[next[-1]] == key[next[-1]];
    for_each_operand(words + next[-1], [&](const Word* header) { is_alike &= *header == key[header - words]; });
    if (!is_alike) return {};
    do is_changed[id] = true;
    while (prim_of(id--) == ir::Prim::Result);
    word = next == node_starts_.end() ? end : words + *next;
  }
}

void Recording::decode_again(ir::Graph& graph, const std::vector<bool>& is_changed) const {
  std::int32_t next_argument = 0;
  for (std::size_t id = 0; id < graph.size(); ++id) {
    const Word* node = &words_[node_starts_[id]];
    if (is_changed[id]) {
      decode_node(node, graph[id], next_argument);
      continue;
    }
    for_each_operand(node, [&](const Word* word) {
      const auto operand = std::bit_cast<OperandHeader>(*word);
      next_argument += operand.strided || operand.node == ir::kNone;
    });
  }
}

void Recording::clear() {
  used_ = 1;
  node_starts_.clear();
  arguments_.clear();
}

}  // namespace treadle::engine
