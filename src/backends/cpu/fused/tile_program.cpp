#include "backends/cpu/fused/tile_program.hpp"

#include <cstring>

namespace treadle::cpu {
namespace {

using Op = TileOp;

/// Chains are not worth forming for fewer elements.
constexpr int64_t kShortestChain = 128;

}  // namespace

TileProgram::TileProgram(const ir::Graph& graph, const compiler::Step& step, const Tiling& tiling)
    : code_(select_loops(graph, step, tiling)), row_length_(tiling.row_length) {
  for (Op& op : code_.ops) {
    if (op.code != Op::Code::Gather || op.per_fold || op.uniform || tiling.alignment == 0) continue;
    if (tiling.alignment % period_of(op.view->layout) == 0) op.code = Op::Code::Repeat;
  }
  if (tiling.elements >= kShortestChain) form_chains(code_);
  scratch_bytes_ = assign_registers(code_.ops, tiling.elements, tiling.folds);
}

int64_t TileProgram::run_members(const Chain& chain, int last, const void* const* values, int64_t count) const {
  const int64_t done = run_chain(chain.steps, values, count);
  const bool condenses = code_.ops[last].condenses();
  const int64_t length = condenses ? done / kChainVectors + (count - done) : count;
  if (done == count) return length;
  const auto rest_of = [&](int op) -> void* {
    if (op == std::ssize(code_.ops)) return nullptr;
    return const_cast<float*>(static_cast<const float*>(values[op])) + (code_.ops[op].uniform ? 0 : done);
  };
  for (int member = chain.first_member; member <= last - condenses; ++member) {
    const Op& op = code_.ops[member];
    op.map(rest_of(member), rest_of(op.sources[0]), rest_of(op.sources[1]), nullptr, count - done);
  }
  if (condenses) {
    auto* condensed = const_cast<float*>(static_cast<const float*>(values[last]));
    std::memmove(condensed + done / kChainVectors, rest_of(code_.ops[last].sources[0]), (count - done) * sizeof(float));
  }
  return length;
}

void TileProgram::run(const Tile& tile, const Frame& frame, std::byte* scratch, std::byte* const* totals) const {
  auto* const values = reinterpret_cast<const void**>(scratch);
  const void** value = values;
  int64_t chained = 0;
  for (const Op& op : code_.ops) {
    const Range& range = op.per_fold ? tile.folds : tile.elements;
    const int64_t start = range.first * op.itemsize;
    std::byte* out = nullptr;
    switch (op.home) {
      case Op::Home::None: break;
      case Op::Home::Register: out = scratch + op.place; break;
      case Op::Home::Memory: out = frame.result(op.place) + start; break;
      case Op::Home::Totals: out = totals[op.place] + start; break;
    }
    *value = out;
    const auto& [a, b, c] = op.sources;
    switch (op.code) {
      case Op::Code::Point: *value = frame.operand(*op.view); break;
      case Op::Code::Walk: *value = frame.operand(*op.view) + start; break;
      case Op::Code::Gather:
        *value =
            code_.gathers[op.index].gather(out, frame.operand(*op.view), range.first, op.uniform ? 1 : range.count);
        break;
      case Op::Code::Repeat:
        if (!tile.follows) code_.gathers[op.index].run(out, frame.operand(*op.view), 0, range.count);
        break;
      case Op::Code::Total: *value = totals[op.index] + start; break;
      case Op::Code::Map:
        values[code_.ops.size()] = &range.first;
        op.map(out, values[a], values[b], values[c], op.uniform ? 1 : range.count);
        break;
      case Op::Code::Member: break;
      case Op::Code::Chain:
        chained = run_members(code_.chains[op.index], static_cast<int>(value - values), values, range.count);
        break;
      case Op::Code::Reduce:
        op.reduce(out, values[a], code_.ops[a].condenses() ? ir::Fold{1, chained, 1} : tile.fold, tile.resume);
        break;
      case Op::Code::Spread: op.copy(out, {row_length_, 1}, values[a], {1, 0}, tile.folds.count, row_length_); break;
    }
    ++value;
  }
}

}  // namespace treadle::cpu
