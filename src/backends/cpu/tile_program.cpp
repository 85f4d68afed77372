#include "backends/cpu/tile_program.hpp"

#include <algorithm>

#include "core/base.hpp"

namespace treadle::cpu {
namespace {

using compiler::Instruction;
using ir::kNone;
using ir::Prim;
using Kind = Instruction::Kind;

constexpr std::size_t kCacheLine = 64;

MapLoop find_loop(const ir::Node& node, UniformMask uniform) {
  switch (node.prim) {
    case Prim::Iota:
    case Prim::Random: return sequence_loop(node.prim, node.dtype);
    case Prim::Cast: return cast_loop(node.dtype, node.operands[0].dtype);
    case Prim::Copy:
    case Prim::Select:
    case Prim::Real:
    case Prim::Imag:
    case Prim::Complex: return movement_loop(node.prim, node.dtype, uniform);
    default: break;
  }
  if (const MapLoop loop = math_loop(node.prim, node.dtype)) return uniform == 0 ? loop : nullptr;
  return arithmetic_loop(node.prim, node.operands[0].dtype, uniform);
}

double nanoseconds_per_byte(Prim prim) {
  if (prim >= Prim::Exp || prim == Prim::Pow || prim == Prim::Rem || prim == Prim::Random) return 0.2;
  return prim == Prim::Div || prim == Prim::Sqrt ? 0.05 : 0.02;
}

bool repeats_one_element(const Layout& view) {
  for (std::size_t d = 0; d < view.shape.size(); ++d) {
    if (view.shape[d] > 1 && view.strides[d] != 0) return false;
  }
  return true;
}

}  // namespace

class TileProgram::Builder {
 public:
  Builder(TileProgram& program, const ir::Graph& graph, Part part)
      : program_(program), ops_(program.ops_), graph_(graph), part_(part) {}

  void translate(const std::vector<Instruction>& code) {
    ops_.reserve(code.size() + 2);
    op_of_.reserve(code.size());
    for (const Instruction& instruction : code) op_of_.push_back(belongs(instruction) ? translate(instruction) : kNone);
  }

  /// Gives registers out so that few are alive at once, and a result overwrites an operand that it outlives.
  void assign_registers(int64_t element_capacity, int64_t fold_capacity) {
    const int count = static_cast<int>(ops_.size());
    std::vector<int> last_use(count);
    for (int i = 0; i < count; ++i) {
      last_use[i] = i;
      for (const int source : ops_[i].sources) {
        if (source != kNone) last_use[source] = i;
      }
    }
    const auto bytes_of = [&](const Op& op) {
      const int64_t capacity = op.uniform ? 1 : (op.per_fold ? fold_capacity : element_capacity);
      return round_up(static_cast<std::size_t>(capacity) * op.itemsize, kCacheLine);
    };
    // The scratch memory starts with a pointer to the value of each op.
    std::size_t end = round_up((count + 1) * sizeof(void*), kCacheLine);
    std::vector<const Op*> idle;
    const auto retire = [&](int op, int now) {
      if (last_use[op] != now || ops_[op].home != Op::Home::Register) return;
      idle.push_back(&ops_[op]);
      last_use[op] = kNone;
    };
    for (int i = 0; i < count; ++i) {
      Op& op = ops_[i];
      for (const int source : op.sources) {
        if (source == kNone || op.code != Op::Code::Map) continue;
        if (ops_[source].itemsize == op.itemsize && ops_[source].uniform == op.uniform) retire(source, i);
      }
      if (op.home == Op::Home::Register) {
        const auto fit =
            std::find_if(idle.rbegin(), idle.rend(), [&](const Op* old) { return bytes_of(*old) == bytes_of(op); });
        op.place = fit != idle.rend() ? (*fit)->place : static_cast<int>(std::exchange(end, end + bytes_of(op)));
        if (fit != idle.rend()) idle.erase(std::next(fit).base());
      }
      for (int& source : op.sources) {
        if (source == kNone)
          source = count;
        else
          retire(source, i);
      }
    }
    program_.scratch_bytes_ = end;
  }

 private:
  bool belongs(const Instruction& instruction) const {
    if (part_ == Part::Whole || instruction.kind == Kind::Reduce) return true;
    return instruction.per_fold == (part_ == Part::FromTotals);
  }

  int add(const Op& op, double nanoseconds_per_byte) {
    if (!op.uniform && op.per_fold == (part_ == Part::FromTotals)) {
      program_.nanoseconds_each_ += nanoseconds_per_byte * op.itemsize;
    }
    ops_.push_back(op);
    return static_cast<int>(ops_.size()) - 1;
  }

  static void send_to_memory(Op& op, ir::NodeId node) {
    op.home = Op::Home::Memory;
    op.place = node;
  }

  /// A copy of a value, with a uniform one written out in full, in a register or in the memory of `node`.
  int add_copy(int source, DType dtype, ir::NodeId node = kNone) {
    Op copy{Op::Code::Map, Op::Home::Register,    ops_[source].per_fold,
            false,         ops_[source].itemsize, {source, kNone, kNone}};
    copy.map = movement_loop(Prim::Copy, dtype, ops_[source].uniform);
    if (node != kNone) send_to_memory(copy, node);
    return add(copy, 0.03);
  }

  int in_full(int source, DType dtype) { return ops_[source].uniform ? add_copy(source, dtype) : source; }

  int translate(const Instruction& instruction) {
    const ir::Node& node = graph_[instruction.node];
    Op op{Op::Code::Map, Op::Home::Register, instruction.per_fold, false,
          static_cast<std::uint8_t>(itemsize(instruction.dtype))};
    std::ranges::transform(instruction.sources, op.sources.begin(),
                           [&](int i) { return i == kNone ? kNone : op_of_[i]; });
    switch (instruction.kind) {
      case Kind::Scalar:
      case Kind::Load: return translate_load(op, node.operands[instruction.operand]);
      case Kind::Spread:
        if (ops_[op.sources[0]].uniform) return as_elements(op, instruction.dtype);
        op.code = Op::Code::Spread;
        op.copy = copy_loop(op.itemsize);
        return add(op, 0.02);
      case Kind::Reduce: return translate_reduce(op, instruction, node);
      default: return translate_map(op, instruction, node);
    }
  }

  /// A uniform value of the folds is one of the elements too.
  int as_elements(Op op, DType dtype) {
    op.uniform = true;
    op.map = movement_loop(Prim::Copy, dtype, 0);
    return add(op, 0);
  }

  int translate_load(Op op, const ir::Use& view) {
    op.view = &view;
    op.home = Op::Home::None;
    if (view.is_scalar() || (!view.is_whole() && repeats_one_element(view.layout))) {
      op.code = Op::Code::Point;
      op.uniform = true;
    } else if (view.is_whole() || view.layout.is_contiguous()) {
      op.code = Op::Code::Walk;
    } else {
      op.code = Op::Code::Gather;
      op.home = Op::Home::Register;
      op.index = static_cast<int>(program_.gathers_.size());
      program_.gathers_.emplace_back(view.shape(), Layout::dense(view.shape()).strides, view.layout.strides,
                                     op.itemsize);
    }
    return add(op, op.code == Op::Code::Gather ? 0.08 : 0.02);
  }

  int translate_reduce(Op op, const Instruction& instruction, const ir::Node& node) {
    const int totals = reductions_++;
    if (part_ == Part::FromTotals) {
      op.code = Op::Code::Total;
      op.home = Op::Home::None;
      op.index = totals;
      const int total = add(op, 0.02);
      return instruction.stored ? add_copy(total, node.dtype, instruction.node) : total;
    }
    op.code = Op::Code::Reduce;
    op.reduce = reduce_loop(node.prim, node.dtype);
    op.sources[0] = in_full(op.sources[0], node.dtype);
    if (part_ == Part::UpToTotals) {
      op.home = Op::Home::Totals;
      op.place = totals;
    } else if (instruction.stored) {
      send_to_memory(op, instruction.node);
    }
    program_.nanoseconds_each_ += 0.02 * op.itemsize;
    return add(op, 0);
  }

  int translate_map(Op op, const Instruction& instruction, const ir::Node& node) {
    const std::size_t arity = node.operands.size();
    UniformMask uniform = 0;
    for (std::size_t i = 0; i < arity; ++i) uniform |= static_cast<UniformMask>(ops_[op.sources[i]].uniform) << i;
    op.uniform = node.prim != Prim::Iota && node.prim != Prim::Random && uniform == (1U << arity) - 1;
    op.map = find_loop(node, op.uniform ? 0 : uniform);
    if (!op.map) {
      for (std::size_t i = 0; i < arity; ++i) op.sources[i] = in_full(op.sources[i], node.operands[i].dtype);
      op.map = find_loop(node, 0);
    }
    if (instruction.stored && !op.uniform) send_to_memory(op, instruction.node);
    const int result = add(op, nanoseconds_per_byte(node.prim) + (instruction.stored ? 0.02 : 0));
    if (instruction.stored && op.uniform) add_copy(result, node.dtype, instruction.node);
    return result;
  }

  TileProgram& program_;
  std::vector<Op>& ops_;
  const ir::Graph& graph_;
  Part part_;
  /// By instruction.
  std::vector<int> op_of_;
  int reductions_ = 0;
};

TileProgram::TileProgram(const ir::Graph& graph, const compiler::Step& step, Part part, int64_t element_capacity,
                         int64_t fold_capacity, int64_t row_length)
    : row_length_(row_length) {
  Builder builder(*this, graph, part);
  builder.translate(step.instructions);
  builder.assign_registers(element_capacity, fold_capacity);
}

void TileProgram::run(const Tile& tile, const Frame& frame, std::byte* scratch, std::byte* const* totals) const {
  auto* const values = reinterpret_cast<const void**>(scratch);
  const void** value = values;
  for (const Op& op : ops_) {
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
        *value = gathers_[op.index].gather(out, frame.operand(*op.view), range.first, range.count);
        break;
      case Op::Code::Total: *value = totals[op.index] + start; break;
      case Op::Code::Map:
        values[ops_.size()] = &range.first;
        op.map(out, values[a], values[b], values[c], op.uniform ? 1 : range.count);
        break;
      case Op::Code::Reduce: op.reduce(out, values[a], tile.fold, tile.resume); break;
      case Op::Code::Spread: op.copy(out, {row_length_, 1}, values[a], {1, 0}, tile.folds.count, row_length_); break;
    }
    ++value;
  }
}

}  // namespace treadle::cpu
