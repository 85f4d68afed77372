// An LSTM over a whole sequence. The weight is packed once, in panels that each step's products read in place.

#include "backends/cpu/task.hpp"

#include "backends/cpu/dense/axis.hpp"
#include "backends/cpu/dense/bilinear.hpp"
#include "backends/cpu/dense/gemm.hpp"
#include "backends/cpu/loops.hpp"
#include "backends/cpu/lstm/cell.hpp"
#include "backends/cpu/parallel.hpp"

namespace treadle::cpu {
namespace {

constexpr int64_t kGates = 4;
constexpr int64_t kPanel = kPanelWidth;
/// Up to this size, every thread's cache holds all of the weight.
constexpr int64_t kSmallSize = 128;

class LstmTask : public Task {
 public:
  LstmTask(const ir::Graph& graph, ir::NodeId id)
      : node_(graph[id]),
        id_(id),
        steps_(node_.shape[0]),
        batch_(node_.shape[1]),
        size_(node_.operands[1].shape()[1]),
        panels_(ceil_div(size_, kPanel)),
        // Few samples are bound by reading the weight, and so cost as much as a few more.
        step_nanoseconds_(gemm_nanoseconds(1.0 * (batch_ + 4) * kGates * size_ * size_)),
        divides_batch_(size_ <= kSmallSize),
        threads_(divides_batch_ ? threads_for(ceil_div(batch_, 2), steps_ * step_nanoseconds_)
                                : threads_for(panels_, step_nanoseconds_)) {
    workspace_.add(panels_ * panel_size() * sizeof(float));
    products_at_ = workspace_.add(panels_ * batch_ * kGates * kPanel * sizeof(float));
  }

  std::size_t workspace_bytes() const final { return workspace_.bytes(); }

 protected:
  /// Some samples' units in one panel.
  struct Block {
    Span samples;
    int64_t first_unit;
    int64_t units;
    const float* weight;
    /// Room for [samples, gates, kPanel].
    float* products;
  };

  int64_t panel_size() const { return kGates * size_ * kPanel; }
  int64_t units_in(int64_t panel) const { return std::min(kPanel, size_ - panel * kPanel); }
  /// The time of the `step`-th step that the forward pass takes.
  int64_t time_of(int64_t step) const { return node_.attributes[0] ? steps_ - 1 - step : step; }
  int64_t row_of(int64_t step, int64_t sample) const { return time_of(step) * batch_ + sample; }

  /// Calls `pack(first unit, units, panel)` to fill each panel, whose other columns are zero.
  template <class Pack>
  void pack_weight(const Frame& frame, const Pack& pack) const {
    parallel_for(panels_, threads_, [&](int64_t first, int64_t last, int /*part*/) {
      for (int64_t panel = first; panel < last; ++panel) {
        float* packed = part_at<float>(frame.workspace, 0) + panel * panel_size();
        if (units_in(panel) < kPanel) std::fill_n(packed, panel_size(), 0.0F);
        pack(panel * kPanel, units_in(panel), packed);
      }
    });
  }

  /// Calls `visit(round, block)` for all blocks, once those of the same samples have had the round before.
  template <class Visitor>
  void for_each_block(const Frame& frame, int64_t rounds, const Visitor& visit) const {
    const auto visit_panels = [&](int64_t round, Span samples, Span panels) {
      for (int64_t panel = panels.first; panel < panels.last; ++panel) {
        visit(
            round,
            Block{samples, panel * kPanel, units_in(panel), part_at<float>(frame.workspace, 0) + panel * panel_size(),
                  part_at<float>(frame.workspace, products_at_) + (panel * batch_ + samples.first) * kGates * kPanel});
      }
    };
    if (divides_batch_) {
      return parallel_for(batch_, threads_, [&](int64_t first, int64_t last, int /*part*/) {
        for (int64_t round = 0; round < rounds; ++round) visit_panels(round, {first, last}, {0, panels_});
      });
    }
    for (int64_t round = 0; round < rounds; ++round) {
      parallel_for(panels_, threads_,
                   [&](int64_t first, int64_t last, int /*part*/) { visit_panels(round, {0, batch_}, {first, last}); });
    }
  }

  const ir::Node& node_;
  ir::NodeId id_;
  int64_t steps_;
  int64_t batch_;
  int64_t size_;
  CopyLoop copy_ = copy_loop(sizeof(float));

 private:
  int64_t panels_;
  int64_t step_nanoseconds_;
  bool divides_batch_;
  int threads_;
  /// It starts with the panels.
  WorkspaceLayout workspace_;
  std::size_t products_at_ = 0;
};

class Forward final : public LstmTask {
 public:
  Forward(const ir::Graph& graph, ir::NodeId id) : LstmTask(graph, id), is_traced_(ir::result_count(graph, id) > 2) {}

  void run(const Frame& frame) const override {
    const auto* projected = frame.operand<float>(node_.operands[0]);
    const auto* weight = frame.operand<float>(node_.operands[1]);
    const auto* state = frame.operand<float>(node_.operands[2]);
    auto* hidden = frame.result<float>(id_);
    auto* memory = frame.result<float>(id_ + 1);
    float* trace = is_traced_ ? frame.result<float>(id_ + 2) : nullptr;

    // A panel is [gate, hidden, unit].
    pack_weight(frame, [&](int64_t first, int64_t units, float* panel) {
      for (int64_t gate = 0; gate < kGates; ++gate) {
        copy_(panel + gate * size_ * kPanel, {kPanel, 1}, weight + (gate * size_ + first) * size_, {1, size_}, size_,
              units);
      }
    });
    std::copy_n(state + batch_ * size_, batch_ * size_, memory);
    for_each_block(frame, steps_, [&](int64_t step, const Block& block) {
      const Span samples = block.samples;
      const float* before =
          step == 0 ? state + samples.first * size_ : hidden + row_of(step - 1, samples.first) * size_;
      for (int64_t gate = 0; gate < kGates; ++gate) {
        const Matrix<float> panel{block.weight + gate * size_ * kPanel, true, kPanel};
        multiply_by_panel({samples.size(),
                           kPanel,
                           size_,
                           {before, true, size_},
                           panel,
                           block.products + gate * kPanel,
                           kGates * kPanel});
      }
      for (int64_t sample = samples.first; sample < samples.last; ++sample) {
        const int64_t at = row_of(step, sample) * size_;
        const int64_t unit = block.first_unit;
        lstm::advance({.count = block.units,
                       .size = size_,
                       .projected = projected + at * kGates + unit,
                       .recurrent = block.products + (sample - samples.first) * kGates * kPanel,
                       .recurrent_stride = kPanel,
                       .memory = memory + sample * size_ + unit,
                       .hidden = hidden + at + unit,
                       .trace = trace ? trace + at * ir::kLstmTraceRows + unit : nullptr});
      }
    });
  }

 private:
  bool is_traced_;
};

class Backward final : public LstmTask {
 public:
  using LstmTask::LstmTask;

  void run(const Frame& frame) const override {
    const auto* seeds = frame.operand<float>(node_.operands[0]);
    const auto* weight = frame.operand<float>(node_.operands[1]);
    const auto* trace = frame.operand<float>(node_.operands[2]);
    auto* of_gates = frame.result<float>(id_);
    auto* of_hidden = frame.result<float>(id_ + 1);
    auto* of_memory = frame.result<float>(id_ + 2);
    const int64_t depth = kGates * size_;

    // A panel is [gate and its unit, hidden].
    pack_weight(frame, [&](int64_t first, int64_t units, float* panel) {
      copy_(panel, {kPanel, 1}, weight + first, {size_, 1}, depth, units);
    });
    std::copy_n(seeds + steps_ * batch_ * size_, batch_ * size_, of_memory);
    // The last round only passes the first step's gradient on to the initial state.
    for_each_block(frame, steps_ + 1, [&](int64_t round, const Block& block) {
      const Span samples = block.samples;
      const int64_t step = steps_ - 1 - round;
      const int64_t unit = block.first_unit;
      if (round == 0) {
        std::fill_n(block.products, samples.size() * kPanel, 0.0F);
      } else {
        const Matrix<float> later{of_gates + row_of(step + 1, samples.first) * depth, true, depth};
        multiply_by_panel({samples.size(), kPanel, depth, later, {block.weight, true, kPanel}, block.products, kPanel});
      }
      if (step < 0) {
        return copy_(of_hidden + samples.first * size_ + unit, {size_, 1}, block.products, {kPanel, 1}, samples.size(),
                     block.units);
      }
      for (int64_t sample = samples.first; sample < samples.last; ++sample) {
        const int64_t at = row_of(step, sample) * size_;
        lstm::retreat({.count = block.units,
                       .size = size_,
                       .trace = trace + at * ir::kLstmTraceRows + unit,
                       .of_output = seeds + at + unit,
                       .of_hidden = block.products + (sample - samples.first) * kPanel,
                       .of_memory = of_memory + sample * size_ + unit,
                       .of_gates = of_gates + at * kGates + unit});
      }
    });
  }
};

}  // namespace

bool supports_lstm(std::span<const engine::Source> operands) {
  // Packing the weight costs about as much as a few steps.
  constexpr int64_t kFewestSteps = 3;
  return (*operands[0].shape)[0] >= kFewestSteps && std::ranges::all_of(operands, are_plain_floats);
}

TaskPtr make_lstm_task(const ir::Graph& graph, ir::NodeId id) {
  if (graph[id].prim == ir::Prim::Lstm) return std::make_unique<Forward>(graph, id);
  return std::make_unique<Backward>(graph, id);
}

}  // namespace treadle::cpu
