#include "backends/cpu/fused/epilogue.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "backends/cpu/dense/gemm.hpp"
#include "backends/cpu/fused/tile_ops.hpp"
#include "backends/cpu/parallel.hpp"
#include "compiler/reads.hpp"
#include "core/geometry.hpp"

namespace treadle::cpu {
namespace {

using compiler::Instruction;
using compiler::Schedule;
using ir::kNone;
using ir::NodeId;
using ir::Prim;
using Kind = Instruction::Kind;

constexpr std::size_t kMostInstructions = 32;
/// A call moves down to its epilogue, past at most this many steps. It would otherwise keep its operands for long.
constexpr int kFurthestMove = 6;
constexpr int64_t kFewestElements = 4096;

/// A call's result as [matrices, rows, columns]; none if it is not worth an epilogue.
std::optional<Shape> matrices_of(const ir::Node& call) {
  const bool is_product = call.prim == Prim::Matmul || call.prim == Prim::QuantizedLinear;
  if (call.dtype != DType::Float32 || !(is_product || call.prim == Prim::Conv)) return std::nullopt;
  const int64_t count = numel(call.shape);
  if (count < kFewestElements) return std::nullopt;
  const int64_t columns = is_product ? call.shape.back() : call.shape[2] * call.shape[3];
  const int64_t rows =
      call.prim == Prim::QuantizedLinear ? count / columns : call.shape[is_product ? call.shape.size() - 2 : 1];
  if (rows < Finisher::kRows || columns < 16) return std::nullopt;
  return Shape{count / rows / columns, rows, columns};
}

class Epilogue {
 public:
  /// Where a value lies: in a view, in the memory of a node, or in neither.
  struct Place {
    const ir::Use* view = nullptr;
    NodeId node = kNone;
    std::array<int64_t, 3> strides{};
    bool is_temporary = false;
  };

  /// None unless `code` is one chain on views whose rows are contiguous or constant. With `is_nhwc`, the matrices of
  /// `planar` are transposed in memory, in every array that is read or written whole.
  static std::optional<Epilogue> of(const ir::Graph& graph, const std::vector<Instruction>& code, const Shape& planar,
                                    bool is_nhwc = false) {
    if (code.size() > kMostInstructions) return std::nullopt;
    Epilogue epilogue;
    epilogue.is_nhwc = is_nhwc;
    epilogue.shape = is_nhwc ? Shape{planar[0], planar[2], planar[1]} : planar;
    std::vector<TileOp> ops;
    std::vector<int> op_of(code.size());
    const auto add_all = [&](bool computes) {
      for (std::size_t i = 0; i < code.size(); ++i) {
        if ((code[i].kind == Kind::Compute) != computes) continue;
        op_of[i] = static_cast<int>(ops.size());
        if (!epilogue.add(graph, code[i], planar, op_of, ops.emplace_back())) return false;
      }
      return true;
    };
    if (!add_all(/*computes=*/false)) return std::nullopt;
    const int first = static_cast<int>(ops.size());
    if (!add_all(/*computes=*/true)) return std::nullopt;
    epilogue.steps = chain_from(ops, first);
    epilogue.affine = AffineChain::of(epilogue.steps);
    // A channel's numbers are scalars only along a plane.
    if (const std::optional<Epilogue> by_planes = is_nhwc ? of(graph, code, planar) : std::nullopt)
      epilogue.find_affine_in(*by_planes);
    int temporaries = 0;
    for (const ChainStep& step : epilogue.steps) {
      if (step.store == ChainStep::kNothing || epilogue.places[step.store].node != kNone) continue;
      epilogue.places[step.store].is_temporary = true;
      ++temporaries;
    }
    if (temporaries > kMostChainTemporaries) return std::nullopt;
    return epilogue;
  }

  /// Of the result, as it lies in memory.
  Shape shape;
  bool is_nhwc = false;
  /// By op.
  std::vector<Place> places;
  std::vector<ChainStep> steps;
  std::optional<AffineChain> affine;
  /// Where the channels are last: the chain that makes the residual of `affine`, as a shortcut's batch norm does.
  std::optional<AffineChain> of_residual;

 private:
  void find_affine_in(const Epilogue& by_planes) {
    affine = by_planes.affine;
    const std::span all(by_planes.steps);
    const auto second = std::find_if(all.begin() + 1, all.end(),
                                     [](const ChainStep& step) { return step.load != ChainStep::kNothing; });
    if (second == all.end()) return;
    const std::optional<AffineChain> first = AffineChain::of({all.begin(), second});
    const std::optional<AffineChain> rest = AffineChain::of({second, all.end()});
    if (!first || !rest || first->result == ChainStep::kNothing || !by_planes.places[first->result].is_temporary)
      return;
    const auto is_absent = [](int op) { return op == ChainStep::kNothing; };
    if (rest->terms[AffineChain::kResidual] != first->result ||
        !std::all_of(first->terms.begin() + AffineChain::kResidual, first->terms.end(), is_absent))
      return;
    affine = rest;
    of_residual = first;
  }

  bool add(const ir::Graph& graph, const Instruction& instruction, const Shape& planar, const std::vector<int>& op_of,
           TileOp& op) {
    if (instruction.dtype != DType::Float32) return false;
    const ir::Node& node = graph[instruction.node];
    const std::array dense{shape[1] * shape[2], shape[2], int64_t{1}};
    std::ranges::transform(instruction.sources, op.sources.begin(), [&](int i) { return i == kNone ? i : op_of[i]; });
    Place& place = places.emplace_back();
    if (instruction.kind == Kind::Compute) {
      op.float_prim = node.prim;
      op.home = instruction.stored ? TileOp::Home::Memory : TileOp::Home::Register;
      if (instruction.stored) place = {nullptr, instruction.node, dense};
      return can_chain(op);
    }
    place.view = &node.operands[instruction.operand];
    if (place.view->is_whole()) {
      place.strides = dense;
    } else if (!place.view->is_scalar()) {
      const std::optional<Strides> strides = reshaped_strides(place.view->layout, planar);
      if (!strides) return false;
      std::ranges::copy(*strides, place.strides.begin());
      if (is_nhwc) std::swap(place.strides[1], place.strides[2]);
    }
    op.uniform = place.strides[2] == 0;
    return op.uniform || place.strides[2] == 1;
  }
};

class BoundEpilogue final : public Finisher {
 public:
  BoundEpilogue(const Epilogue& epilogue, const float* result, const Frame& frame)
      : epilogue_(epilogue), shape_(epilogue.shape), result_(result) {
    std::ranges::transform(epilogue.places, starts_.begin(), [&](const Epilogue::Place& place) -> float* {
      if (place.view) return const_cast<float*>(frame.operand<float>(*place.view));
      return place.node == kNone ? nullptr : frame.result<float>(place.node);
    });
    for (std::size_t op = 0; op < epilogue.places.size(); ++op) {
      const ir::Use* view = epilogue.places[op].view;
      if (view && view->is_whole() && starts_[op] != result) residual_ = starts_[op];
    }
    if (epilogue.is_nhwc && epilogue.affine && find_terms(*epilogue.affine)) affine = &terms_;
  }

  const void* residual_at(const void* corner) const override {
    return residual_ ? residual_ + (static_cast<const float*>(corner) - result_) : nullptr;
  }

  void finish(const void* corner, int64_t rows, int64_t columns) const override {
    const int64_t offset = static_cast<const float*>(corner) - result_;
    const int64_t line = offset / shape_[2];
    const int64_t column = offset % shape_[2];
    const int64_t matrix = line / shape_[1];
    const int64_t row = line % shape_[1];
    ChainOperand operands[kMostInstructions];
    ChainOperand* operand = operands;
    for (const Epilogue::Place& place : epilogue_.places) {
      const auto [down, across] = std::pair(place.strides[1], place.strides[2]);
      float* start = starts_[operand - operands] + matrix * place.strides[0] + row * down + column * across;
      *operand++ = {start, down, across, 0, place.is_temporary};
    }
    if (epilogue_.affine && !epilogue_.is_nhwc) return run_chain_on_rows(*epilogue_.affine, operands, rows, columns);
    run_chain_on_rows(epilogue_.steps, {operands, operand}, rows, columns);
  }

 private:
  /// Fails unless the chain replaces the call's result, and each term varies as a `ChannelAffine`'s does.
  bool find_terms(const AffineChain& chain) {
    using enum AffineChain::Term;
    using Steps = std::array<int64_t, 3>;
    bool fits = starts_[chain.x] == result_ && starts_[chain.result] == result_;
    const auto find = [&](int op, const Steps& expected) -> const float* {
      if (op == ChainStep::kNothing) return nullptr;
      Steps steps = epilogue_.places[op].strides;
      if (shape_[0] == 1) steps[0] = expected[0];
      fits &= steps == expected && starts_[op] != result_;
      return starts_[op];
    };
    const auto norm_of = [&](const AffineChain& some) -> ChannelNorm {
      constexpr Steps kByChannel{0, 0, 1};
      return {find(some.terms[kMean], kByChannel), find(some.terms[kScale], kByChannel),
              find(some.terms[kShift], kByChannel)};
    };
    const std::optional<AffineChain>& inner = epilogue_.of_residual;
    terms_ = {norm_of(chain), find(inner ? inner->x : chain.terms[kResidual], epilogue_.places[chain.x].strides),
              inner ? norm_of(*inner) : ChannelNorm(), find(chain.terms[kLow], {}), find(chain.terms[kHigh], {})};
    return fits && !(terms_.low && std::isnan(*terms_.low)) && !(terms_.high && std::isnan(*terms_.high));
  }

  const Epilogue& epilogue_;
  const Shape& shape_;
  const float* result_;
  const float* residual_ = nullptr;
  std::array<float*, kMostInstructions> starts_{};
  ChannelAffine terms_;
};

class EpilogueTask final : public Task {
 public:
  EpilogueTask(TaskPtr call, NodeId id, Epilogue epilogue)
      : call_(std::move(call)), id_(id), epilogue_(std::move(epilogue)) {}

  std::size_t workspace_bytes() const override { return call_->workspace_bytes(); }

  void run(const Frame& frame) const override {
    const float* result = frame.result<float>(id_);
    const BoundEpilogue finisher(epilogue_, result, frame);
    Frame inner = frame;
    inner.finisher = call_->uses_finisher() ? &finisher : nullptr;
    call_->run(inner);
    if (inner.finisher) return;
    const Shape& shape = epilogue_.shape;
    const int64_t rows = shape[1];
    const int64_t bands = ceil_div(rows, Finisher::kRows);
    const int threads = threads_for(shape[0] * bands, numel(shape) / 4);
    parallel_for(shape[0] * bands, threads, [&](int64_t first, int64_t last, int /*part*/) {
      for (int64_t band = first; band < last; ++band) {
        const int64_t row = band % bands * Finisher::kRows;
        finisher.finish(result + (band / bands * rows + row) * shape[2], std::min(Finisher::kRows, rows - row),
                        shape[2]);
      }
    });
  }

 private:
  TaskPtr call_;
  NodeId id_;
  Epilogue epilogue_;
};

/// The instructions of one level of a kernel without reductions. What is spread goes through memory instead.
std::vector<Instruction> level_of(std::vector<Instruction> code, bool per_fold) {
  for (Instruction& instruction : code) {
    if (instruction.kind != Kind::Spread) continue;
    code[std::exchange(instruction.sources[0], kNone)].stored = true;
    instruction.kind = Kind::Load;
  }
  std::vector<Instruction> level;
  std::vector<int> position;
  for (Instruction instruction : code) {
    position.push_back(static_cast<int>(level.size()));
    if (std::exchange(instruction.per_fold, false) != per_fold) continue;
    for (int& source : instruction.sources) source = source == kNone ? kNone : position[source];
    level.push_back(instruction);
  }
  return level;
}

/// Whether it is a map, or one that also works out a value for each row, such as a channel's scale.
bool is_elementwise(const compiler::Step& step) {
  return step.schedule == Schedule::Map ||
         (step.schedule == Schedule::ShortRows &&
          std::ranges::count(step.instructions, Kind::Reduce, &Instruction::kind) == 0);
}

class Attacher {
 public:
  Attacher(const compiler::Plan& plan, const ir::Graph& graph)
      : steps_(plan.steps), graph_(graph), unread_call_(graph.size(), kNone), call_of_(steps_.size(), kNone) {}

  PlanWithEpilogues run() {
    bool has_any = false;
    for (int index = 0; index < std::ssize(steps_); ++index) {
      const compiler::Step& step = steps_[index];
      if (is_elementwise(step)) has_any |= try_to_attach(index);
      compiler::for_each_read(step, graph_, [&](const ir::Use& use) { unread_call_[use.node] = kNone; });
      if (step.schedule == Schedule::Call && matrices_of(graph_[step.node])) unread_call_[step.node] = index;
      if (ir::modifies_base(graph_[step.node].prim)) last_update_ = index;
    }
    return has_any ? rearranged() : PlanWithEpilogues();
  }

 private:
  PlanWithEpilogues rearranged() const {
    PlanWithEpilogues result;
    const auto add = [&](int origin, compiler::Step step) {
      result.origins.push_back(origin);
      result.plan.steps.push_back(std::move(step));
    };
    for (int index = 0; index < std::ssize(steps_); ++index) {
      const int call = call_of_[index];
      if (call == kNone) add(index, steps_[index]);
      if (call == kNone || call == index) continue;
      const std::vector<Instruction>& code = steps_[index].instructions;
      if (const auto of_rows = level_of(code, /*per_fold=*/true); !of_rows.empty())
        add(index, {Schedule::Map, of_rows.back().node, kNone, of_rows});
      add(call, {Schedule::Call, steps_[call].node, kNone, level_of(code, /*per_fold=*/false)});
    }
    return result;
  }

  bool try_to_attach(int index) {
    const compiler::Step& map = steps_[index];
    int call = kNone;
    bool updates_input = false;
    compiler::for_each_read(map, graph_, [&](const ir::Use& use) {
      if (!use.is_whole()) return;
      call = std::max(call, unread_call_[use.node]);
      updates_input |= graph_[use.node].prim == Prim::Input && !graph_[use.node].held;
    });
    // An epilogue writes over nothing but the call's result, so an optimizer's update is better off by itself.
    if (call == kNone || call < last_update_ || index - call > kFurthestMove || updates_input) return false;
    const NodeId id = steps_[call].node;
    bool reads_elsewhere = false;
    compiler::for_each_read(map, graph_,
                            [&](const ir::Use& use) { reads_elsewhere |= use.node == id && !use.is_whole(); });
    const std::optional<Shape> shape = matrices_of(graph_[id]);
    const ir::Fold domain = compiler::domain(map, graph_);
    if (reads_elsewhere || !shape || numel(*shape) != domain.outer * domain.length) return false;
    if (!Epilogue::of(graph_, level_of(map.instructions, /*per_fold=*/false), *shape)) return false;
    call_of_[index] = call_of_[call] = call;
    return true;
  }

  const std::vector<compiler::Step>& steps_;
  const ir::Graph& graph_;
  /// By node: the step of a call that could take an epilogue, until something reads its result.
  std::vector<int> unread_call_;
  /// By step: the call of a pair, for both of its steps.
  std::vector<int> call_of_;
  int last_update_ = kNone;
};

}  // namespace

PlanWithEpilogues attach_epilogues(const compiler::Plan& plan, const ir::Graph& graph) {
  return Attacher(plan, graph).run();
}

// NOLINTBEGIN(bugprone-unchecked-optional-access): attaching the epilogue, and choosing its layout, have found these
bool allows_nhwc(const ir::Graph& graph, const compiler::Step& step) {
  return Epilogue::of(graph, step.instructions, *matrices_of(graph[step.node]), /*is_nhwc=*/true).has_value();
}

TaskPtr with_epilogue(TaskPtr call, const ir::Graph& graph, const compiler::Step& step, bool is_nhwc) {
  Epilogue epilogue = *Epilogue::of(graph, step.instructions, *matrices_of(graph[step.node]), is_nhwc);
  return std::make_unique<EpilogueTask>(std::move(call), step.node, std::move(epilogue));
}
// NOLINTEND(bugprone-unchecked-optional-access)

}  // namespace treadle::cpu
