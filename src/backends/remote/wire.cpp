#include "backends/remote/wire.hpp"

#include <algorithm>
#include <bit>

#include "core/fail.hpp"
#include "ir/verify.hpp"

namespace treadle::remote {
namespace {

// These enumerations are sent as they are. One that changes needs a table here, since the protocol's cannot.
static_assert(static_cast<int>(DType::Complex128) == wire::COMPLEX128 && wire::DType_ARRAYSIZE == kNativeDTypeCount);
static_assert(static_cast<int>(ErrorKind::LinAlg) == wire::ERROR_LIN_ALG);
static_assert(std::endian::native == std::endian::little);

using Numbers = google::protobuf::RepeatedField<int64_t>;

void assign(Numbers* to, const Shape& from) { to->Add(from.begin(), from.end()); }
Shape shape_of(const Numbers& numbers) { return {numbers.data(), numbers.data() + numbers.size()}; }

ir::Use decode(const wire::Operand& operand) {
  ir::Use use{operand.has_node() ? operand.node() : ir::kNone,
              operand.has_argument() ? operand.argument() : ir::kNone,
              remote::decode(operand.dtype()),
              {shape_of(operand.shape()), shape_of(operand.strides())}};
  if (use.is_scalar() || use.is_whole()) {
    ir::verify_shape(use.shape());
    use.layout = Layout::dense(use.shape());
  }
  return use;
}

}  // namespace

int64_t run_bytes(const compiler::Plan& plan, const ir::Graph& graph) {
  // No sum below can overflow, with the sizes and the number of nodes bounded.
  for (const ir::Node& node : graph) {
    if (node.bytes() >= kBeyondAnyMemory) return kBeyondAnyMemory;
  }
  const compiler::MemoryPlan memory = compiler::plan_memory(plan, graph, /*alignment=*/64);
  std::size_t bytes = memory.arena_bytes;
  for (const compiler::Slot& slot : memory.slots) bytes += slot.kind == compiler::Slot::Kind::Output ? slot.bytes : 0;
  return std::min(static_cast<int64_t>(bytes), kBeyondAnyMemory);
}

wire::Define encode(const ir::Graph& graph) {
  wire::Define batch;
  std::int32_t last_argument = ir::kNone;
  for (const ir::Node& node : graph) {
    wire::Node& to = *batch.add_nodes();
    to.set_prim(encode(node.prim));
    to.set_dtype(encode(node.dtype));
    to.set_held(node.held);
    assign(to.mutable_shape(), node.shape);
    assign(to.mutable_attributes(), node.attributes);
    for (const ir::Use& use : node.operands) {
      wire::Operand& operand = *to.add_operands();
      if (!use.is_scalar()) operand.set_node(use.node);
      if (!use.is_whole()) operand.set_argument(use.argument);
      operand.set_dtype(encode(use.dtype));
      assign(operand.mutable_shape(), use.shape());
      if (!use.is_scalar() && !use.is_whole()) assign(operand.mutable_strides(), use.layout.strides);
      last_argument = std::max(last_argument, use.argument);
    }
  }
  batch.set_argument_count(last_argument + 1);
  return batch;
}

ir::Graph decode(const wire::Define& batch) {
  ir::Graph graph;
  graph.reserve(batch.nodes_size());
  for (const wire::Node& node : batch.nodes()) {
    constexpr int kMostOperands = 3;
    if (node.operands_size() > kMostOperands) fail(ErrorKind::Value, "a node has {} operands", node.operands_size());
    graph.push_back({decode_primitive(node.prim()),
                     decode(node.dtype()),
                     node.held(),
                     shape_of(node.shape()),
                     {},
                     shape_of(node.attributes())});
    for (const wire::Operand& operand : node.operands()) graph.back().operands.push_back(decode(operand));
  }
  return graph;
}

wire::Loop encode(const engine::Loop& loop) {
  wire::Loop encoded;
  for (const auto& [input, result] : loop.carries) {
    wire::Loop::Carry& carry = *encoded.add_carries();
    carry.set_input(input);
    carry.set_result(result);
  }
  for (const auto& [argument, step] : loop.counters) {
    wire::Loop::Counter& counter = *encoded.add_counters();
    counter.set_argument(argument);
    counter.set_step(step);
  }
  return encoded;
}

engine::Loop decode(const wire::Loop& loop) {
  engine::Loop decoded;
  for (const auto& carry : loop.carries()) decoded.carries.push_back({carry.input(), carry.result()});
  for (const auto& counter : loop.counters()) decoded.counters.push_back({counter.argument(), counter.step()});
  return decoded;
}

wire::Failure encode(const std::exception& error) {
  wire::Failure failure;
  failure.set_message(std::string(std::string_view(error.what()).substr(0, kChunkBytes)));
  const auto* ours = dynamic_cast<const Error*>(&error);
  if (ours && ours->kind() <= ErrorKind::LinAlg) failure.set_kind(static_cast<wire::ErrorKind>(ours->kind()));
  if (dynamic_cast<const std::bad_alloc*>(&error)) failure.set_kind(wire::ERROR_OUT_OF_MEMORY);
  return failure;
}

DType decode(wire::DType dtype) {
  if (!wire::DType_IsValid(dtype)) fail(ErrorKind::Value, "{} is no dtype", static_cast<int>(dtype));
  return static_cast<DType>(dtype);
}

ir::Prim decode_primitive(std::int32_t id) {
  const auto* row = std::ranges::find(ir::kPrimitives, id, &ir::PrimitiveInfo::wire_id);
  if (id == ir::kNeverSent || row == std::end(ir::kPrimitives))
    fail(ErrorKind::Value, "{} is no primitive; a later release than this server's may have added it", id);
  return row->prim;
}

ErrorKind decode(wire::ErrorKind kind) {
  if (!wire::ErrorKind_IsValid(kind)) fail(ErrorKind::Value, "{} is no kind of error", static_cast<int>(kind));
  return static_cast<ErrorKind>(kind);
}

}  // namespace treadle::remote
