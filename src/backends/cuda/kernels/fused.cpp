// One kernel for each fused step. How threads share a reduction, and so the order in which it adds, follows from its
// `Fold` alone.
//
// A thread has a `run` of elements, and one fold, at the position `fold`, which exists if `live_fold` and else is 0.

#include <algorithm>

#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/kernel.hpp"
#include "core/fail.hpp"

namespace treadle::cuda {
namespace {

using compiler::Instruction;
using Kind = Instruction::Kind;

/// In a kernel that reduces. It is one load of 16-bit numbers, and leaves the longest row 128 registers a thread.
constexpr int kElementsPerThread = 8;
/// As `across_row` and `down_columns` in the prelude have them.
constexpr int kWarp = 32;
constexpr int kTileThreads = 256;

constexpr int kFewestThreads = 128;
constexpr int kMostRowThreads = compiler::kShortRow / kElementsPerThread;

int64_t power_of_two_above(int64_t value) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value))); }
int64_t exponent_of(int64_t power) { return std::countr_zero(static_cast<uint64_t>(power)); }

class FusedWriter {
 public:
  FusedWriter(Lowering& lowering, const compiler::Step& step, std::string_view name)
      : lowering_(lowering), code_(step.instructions), kernel_(lowering, name) {
    for (int i = 0; i < std::ssize(code_); ++i) declare(i);
  }

  void write_map() {
    for (int i = 0; i < std::ssize(code_); ++i) compute(i);
    store(/*per_fold=*/false);
    kernel_.for_each_run(arrays_, body_);
  }

  /// A row stays in the registers of a run of threads, each of which computes all that is per fold.
  void write_rows(const ir::Fold& fold) {
    const int64_t lanes = power_of_two_above(ceil_div(fold.length, kElementsPerThread));
    const int64_t threads = std::max<int64_t>(lanes, kFewestThreads);
    declare_domain(fold);
    kernel_.parameter("int", "lane_bits", {exponent_of(lanes)}).code(R"(
  const int lanes = 1 << lane_bits;
  const int lane = threadIdx.x & (lanes - 1);
  const Index row = Index(block) * (blockDim.x >> lane_bits) + (threadIdx.x >> lane_bits);
  const bool live_fold = row < folds;
  const Index fold = live_fold ? row : 0;
  const Index start = is_even ? lane * kRun : lane;
  const Run<Index, kRun> run{fold * length + start, is_even ? 1 : lanes, live_fold ? length - start : 0};)");
    for (int i = 0; i < std::ssize(code_); ++i) {
      if (code_[i].kind != Kind::Reduce) {
        compute(i);
        continue;
      }
      reduce_own_elements(i, value(i));
      line("v{0} = across_row<{1}>(v{0}, lanes);", i, combiner_of(i));
    }
    store(/*per_fold=*/false);
    // A result may overwrite what the row's other threads have yet to load.
    line("__syncthreads();");
    line("if (lane != 0 || !live_fold) return;");
    store(/*per_fold=*/true);
    kernel_.code(body_).launch(ceil_div(fold.outer, threads / lanes), static_cast<int>(threads), kMostRowThreads);
  }

  /// A block is a tile of neighbouring folds, and walks down them. Where there are few tiles each is split among
  /// several blocks, and the one that finishes last adds up their parts, in order.
  void write_tiles(const ir::Fold& fold) {
    const int64_t folds = fold.outer * fold.inner;
    const int64_t narrowest = std::min<int64_t>(kWarp, power_of_two_above(fold.inner));
    const int64_t height =
        std::min(kTileThreads / narrowest, power_of_two_above(ceil_div(fold.length, kElementsPerThread)));
    const int64_t width = kTileThreads / height;
    const int64_t tiles = ceil_div(folds, width);
    const int64_t splits = std::min({ceil_div(fold.length, 2 * height * kElementsPerThread),
                                     std::max<int64_t>(kTicketCount / tiles, 1), 16 * height});

    declare_domain(fold);
    kernel_.reach(kElementsPerThread * height * fold.inner);
    kernel_.divisor("inner", fold.inner).size("splits", splits).parameter("int", "width_bits", {exponent_of(width)});
    kernel_.parameter("u32*", "tickets", lowering_.tickets()).code(R"(
  const int width = 1 << width_bits;
  const int height = 256 >> width_bits;
  const int y = threadIdx.x >> width_bits;
  const Index tile = block / u32(splits);
  const Index split = block % u32(splits);
  const Index column = tile * width + (threadIdx.x & (width - 1));
  const bool live_fold = column < folds;
  const Index fold = live_fold ? column : 0;
  Index outer = fold;
  Index origin = peel(outer, inner);
  origin += outer * length * inner;)");
    for_each_reduction([&](int i) {
      kernel_.array(fmt::format("parts{}", i), lowering_.temporary(code_[i].dtype, {splits > 1 ? splits * folds : 0}));
      line("{} v{} = {}::identity();", type_of(i), i, combiner_of(i));
    });
    walk_down_tile();
    combine_splits();
    line("if (y != 0 || !live_fold) return;");
    for (int i = 0; i < std::ssize(code_); ++i) {
      if (code_[i].per_fold && code_[i].kind != Kind::Reduce) compute(i);
    }
    store(/*per_fold=*/true);
    kernel_.code(body_).launch(tiles * splits, kTileThreads, kTileThreads);
  }

 private:
  template <class... Arguments>
  void line(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
    body_ += indent_ + fmt::vformat(format, fmt::make_format_args(arguments...)) + '\n';
  }

  void for_each_reduction(const std::function<void(int)>& visit) const {
    for (int i = 0; i < std::ssize(code_); ++i) {
      if (code_[i].kind == Kind::Reduce) visit(i);
    }
  }

  const ir::Node& node_of(int i) const { return lowering_.graph[code_[i].node]; }
  std::string_view type_of(int i) const { return type_name(code_[i].dtype); }
  std::string combiner_of(int i) const { return combiner(node_of(i).prim, code_[i].dtype); }
  std::string_view position_of(int i) const { return code_[i].per_fold ? "fold" : "run.at(e)"; }
  bool is_parameter(int i) const { return code_[i].kind == Kind::Scalar || code_[i].kind == Kind::Table; }
  std::string value(int i) const {
    if (i == ir::kNone) return {};
    return fmt::format("v{}{}", i, code_[i].per_fold || is_parameter(i) ? "" : "[e]");
  }

  void declare_domain(const ir::Fold& fold) {
    kernel_.size("folds", fold.outer * fold.inner).size("length", fold.length).reach(numel(fold.attributes()));
    // Where neighbours cannot be loaded as one, it is better that neighbouring threads have them.
    kernel_.runs_of(kElementsPerThread).code("  const bool is_even = length % kRun == 0;");
  }

  void declare(int i) {
    const Instruction& instruction = code_[i];
    const ir::Node& node = node_of(i);
    if (instruction.kind == Kind::Scalar) {
      kernel_.scalar(value(i), node.operands[instruction.operand], instruction.dtype);
    } else if (instruction.kind == Kind::Table) {
      kernel_.array(value(i), lowering_.operand(instruction.node, instruction.operand));
    } else if (instruction.kind == Kind::Load) {
      declare_array(fmt::format("in{}", i), lowering_.operand(instruction.node, instruction.operand));
    } else if (instruction.kind == Kind::Compute && node.prim == ir::Prim::Check) {
      if (!std::exchange(has_fault_, true)) kernel_.parameter("Fault*", "fault", Binding::to(lowering_.gpu.fault()));
      kernel_.parameter("i64", fmt::format("fault{}", i), {node.attributes[0]});
    }
    if (instruction.stored) declare_array(fmt::format("out{}", i), lowering_.result(instruction.node));
  }

  void declare_array(const std::string& name, const Array& array) { kernel_.view(name, arrays_.emplace_back(array)); }

  std::string expression(int i) const {
    const Instruction& instruction = code_[i];
    const auto [a, b, c] = instruction.sources;
    if (instruction.kind == Kind::Load) return fmt::format("in{0}[fold]", i);
    if (instruction.kind == Kind::Spread) return value(a);
    const std::string pattern = formula(node_of(i).prim, code_[a == ir::kNone ? i : a].dtype, instruction.dtype);
    return fmt::format(fmt::runtime(pattern), value(a), value(b), value(c), position_of(i),
                       instruction.per_fold ? "live_fold" : "run.live(e)", fmt::format("fault{}", i));
  }

  void compute(int i) {
    if (is_parameter(i)) return;
    if (code_[i].per_fold) return line("const {} v{} = {};", type_of(i), i, expression(i));
    if (code_[i].kind == Kind::Load) return line("const auto v{0} = in{0}.load(run);", i);
    line("{0} v{1}[kRun]; EACH v{1}[e] = {2};", type_of(i), i, expression(i));
  }

  void reduce_own_elements(int i, const std::string& name) {
    line("{0} {1} = {2}::identity(); EACH if (run.live(e)) {1} = {2}::of({1}, {3});", type_of(i), name, combiner_of(i),
         value(code_[i].sources[0]));
  }

  /// Stores come after all loads, which the compiler could not otherwise move past them.
  void store(bool per_fold) {
    for (int i = 0; i < std::ssize(code_); ++i) {
      if (!code_[i].stored || code_[i].per_fold != per_fold) continue;
      per_fold ? line("out{0}[fold] = v{0};", i) : line("out{0}.store(v{0}, run);", i);
    }
  }

  void walk_down_tile() {
    body_ += R"(  const bool takes_neighbours = is_even && inner == 1;
  const Index gap = takes_neighbours ? 1 : height * inner;
  for (Index first = split * height * kRun + (takes_neighbours ? y * kRun : y); first < length;
       first += splits * height * kRun) {
    const Run<Index, kRun> run{origin + first * inner, gap, live_fold ? (length - first) * inner : 0};
)";
    indent_ = "    ";
    for (int i = 0; i < std::ssize(code_); ++i) {
      if (!code_[i].per_fold) compute(i);
      if (code_[i].kind != Kind::Reduce) continue;
      reduce_own_elements(i, fmt::format("own{}", i));
      line("v{0} = {1}::of(v{0}, own{0});", i, combiner_of(i));
    }
    store(/*per_fold=*/false);
    indent_ = "  ";
    line("}}");
  }

  void combine_splits() {
    const auto reduce_block = [&](int i) { line("v{0} = down_columns<{1}>(v{0}, width);", i, combiner_of(i)); };
    for_each_reduction(reduce_block);
    line("if (splits > 1) {{");
    indent_ = "    ";
    for_each_reduction([&](int i) { line("if (y == 0 && live_fold) parts{0}[split * folds + fold] = v{0};", i); });
    line("if (!arrives_last(tickets + tile, splits)) return;");
    for_each_reduction([&](int i) {
      line("v{} = {}::identity();", i, combiner_of(i));
      line(
          "for (Index s = y; s < splits; s += height) v{0} = {1}::of(v{0}, ((volatile {2}*)parts{0})[s * folds + "
          "fold]);",
          i, combiner_of(i), type_of(i));
      reduce_block(i);
    });
    indent_ = "  ";
    line("}}");
  }

  Lowering& lowering_;
  const std::vector<Instruction>& code_;
  Kernel kernel_;
  std::vector<Array> arrays_;
  std::string body_;
  std::string indent_ = "  ";
  bool has_fault_ = false;
};

}  // namespace

void lower_fused(Lowering& lowering, const compiler::Step& step) {
  const ir::Fold fold = compiler::domain(step, lowering.graph);
  if (step.schedule == compiler::Schedule::Map) {
    FusedWriter(lowering, step, "fused_map").write_map();
  } else if (fold.inner == 1 && fold.length <= compiler::kShortRow) {
    FusedWriter(lowering, step, "fused_rows").write_rows(fold);
  } else {
    FusedWriter(lowering, step, "fused_tiles").write_tiles(fold);
  }
}

}  // namespace treadle::cuda
