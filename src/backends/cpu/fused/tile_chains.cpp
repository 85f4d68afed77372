#include <algorithm>
#include <optional>

#include "backends/cpu/fused/tile_ops.hpp"

namespace treadle::cpu {
namespace {

using ir::kNone;
using ir::Prim;
using Code = ChainStep::Code;

/// A step's code for each kind of operand. They are the same for a step that takes none.
struct Codes {
  Code with_array;
  Code with_scalar = with_array;
};

/// How a chain computes `prim` when its first operand is in the accumulator, if it can.
std::optional<Codes> on_first(Prim prim) {
  using enum ChainStep::Code;
  switch (prim) {
    case Prim::Add: return Codes{Add, AddScalar};
    case Prim::Mul: return Codes{Mul, MulScalar};
    case Prim::Sub: return Codes{Sub, SubScalar};
    case Prim::Div: return Codes{Div, DivScalar};
    case Prim::Max: return Codes{Max, MaxScalar};
    case Prim::Min: return Codes{Min, MinScalar};
    case Prim::Neg: return Codes{Neg};
    case Prim::Abs: return Codes{Abs};
    case Prim::Sqrt: return Codes{Sqrt};
    case Prim::Exp: return Codes{Exp};
    case Prim::Tanh: return Codes{Tanh};
    case Prim::Erf: return Codes{Erf};
    case Prim::ReduceSum: return Codes{Condense};
    default: return std::nullopt;
  }
}

/// The same, when its second operand is.
std::optional<Codes> on_second(Prim prim) {
  if (prim == Prim::Sub) return Codes{Code::SubFrom, Code::SubFromScalar};
  if (prim == Prim::Div) return Codes{Code::DivInto, Code::DivIntoScalar};
  return prim == Prim::Add || prim == Prim::Mul ? on_first(prim) : std::nullopt;
}

/// Whether `op` only brings a value in, needs nothing from `run`, and so can go before it.
bool can_precede(const TileOp& op, const std::vector<int>& run) {
  const bool loads = op.code == TileOp::Code::Spread || op.uniform || op.sources[0] == kNone;
  return loads && op.home != TileOp::Home::Memory && std::ranges::find_first_of(op.sources, run) == op.sources.end();
}

/// Moves loads up, out of the runs that they would interrupt.
void hoist_loads(std::vector<TileOp>& ops) {
  std::vector<TileOp> ordered;
  ordered.reserve(ops.size());
  std::vector<int> position(ops.size());
  std::vector<int> run;
  const auto emit = [&](int old) {
    position[old] = static_cast<int>(ordered.size());
    for (int& source : ordered.emplace_back(ops[old]).sources) source = source == kNone ? kNone : position[source];
  };
  const auto end_run = [&] {
    std::ranges::for_each(run, emit);
    run.clear();
  };
  for (int i = 0; i < std::ssize(ops); ++i) {
    const bool chains = can_chain(ops[i]);
    const bool level = ops[run.empty() ? i : run[0]].per_fold;
    if (chains ? ops[i].per_fold != level : !can_precede(ops[i], run)) end_run();
    chains ? run.push_back(i) : emit(i);
  }
  end_run();
  ops = std::move(ordered);
}

/// The step that computes op `index`. The accumulator holds the op before it, unless this one starts the chain.
ChainStep step_for(const std::vector<TileOp>& ops, int index, bool starts) {
  const auto is_held = [&](int op) { return !starts && op == index - 1; };
  const Prim prim = ops[index].float_prim;
  const int first = ops[index].sources[0];
  const int second = ops[index].sources[1];
  const auto taking = [&](const Codes& codes, int operand) {
    return ChainStep{ops[operand].uniform ? codes.with_scalar : codes.with_array, operand};
  };
  if (!is_held(first) && is_held(second) && on_second(prim)) return taking(*on_second(prim), first);

  ChainStep step{on_first(prim)->with_array};
  if (first == second && step.code == Code::Mul) {
    step.code = Code::Square;
  } else if (second != kNone) {
    step = taking(*on_first(prim), second);
  } else if (ops[index].condenses()) {
    step.operand = index;
  }
  if (!is_held(first)) {
    step.load = first;
    step.loads_scalar = ops[first].uniform;
  }
  return step;
}

/// The steps of the ops from `first` to `last`. `reads` counts the uses of each op, and loses those that the
/// accumulator serves; a value is stored only if some are left.
std::vector<ChainStep> steps_of(const std::vector<TileOp>& ops, int first, int last, std::vector<int>& reads) {
  std::vector<ChainStep> steps{step_for(ops, first, /*starts=*/true)};
  const auto store_if_needed = [&](int op) {
    if (reads[op] > 0 || ops[op].home == TileOp::Home::Memory) steps.back().store = op;
  };
  for (int held = first; held < last; ++held) {
    const ChainStep next = step_for(ops, held + 1, /*starts=*/false);
    if (next.load == ChainStep::kNothing) reads[held] -= next.code == Code::Square ? 2 : 1;
    store_if_needed(held);
    steps.push_back(next);
  }
  if (!ops[last].condenses()) store_if_needed(last);
  return steps;
}

std::vector<int> count_reads(const std::vector<TileOp>& ops) {
  std::vector<int> reads(ops.size(), 0);
  for (const TileOp& op : ops) {
    for (const int source : op.sources) {
      if (source != kNone) ++reads[source];
    }
  }
  return reads;
}

}  // namespace

bool can_chain(const TileOp& op) { return !op.uniform && on_first(op.float_prim); }

std::vector<ChainStep> chain_from(const std::vector<TileOp>& ops, int first) {
  std::vector<int> reads = count_reads(ops);
  return steps_of(ops, first, static_cast<int>(ops.size()) - 1, reads);
}

std::optional<AffineChain> AffineChain::of(std::span<const ChainStep> steps) {
  constexpr std::array kOrder{Code::SubScalar, Code::MulScalar, Code::AddScalar,
                              Code::Add,       Code::MaxScalar, Code::MinScalar};
  AffineChain chain{steps.front().load, {}, steps.back().store};
  chain.terms.fill(ChainStep::kNothing);
  const auto* next = kOrder.begin();
  for (const ChainStep& step : steps) {
    next = std::find(next, kOrder.end(), step.code);
    const bool is_inner_load = &step != &steps.front() && step.load != ChainStep::kNothing;
    const bool is_inner_store = &step != &steps.back() && step.store != ChainStep::kNothing;
    if (next == kOrder.end() || step.loads_scalar || is_inner_load || is_inner_store) return std::nullopt;
    chain.terms[next++ - kOrder.begin()] = step.operand;
  }
  return chain;
}

void form_chains(TileCode& code) {
  std::vector<TileOp>& ops = code.ops;
  hoist_loads(ops);
  std::vector<int> reads = count_reads(ops);
  for (int first = 0, last = 0; first < std::ssize(ops); first = ++last) {
    if (!can_chain(ops[first])) continue;
    while (last + 1 < std::ssize(ops) && can_chain(ops[last + 1]) && ops[last + 1].per_fold == ops[first].per_fold)
      ++last;
    if (last == first && !ops[last].condenses()) continue;
    for (int member = first; member < last; ++member) ops[member].code = TileOp::Code::Member;
    ops[last].code = TileOp::Code::Chain;
    ops[last].index = static_cast<int>(code.chains.size());
    code.chains.push_back({first, steps_of(ops, first, last, reads)});
  }
}

}  // namespace treadle::cpu
