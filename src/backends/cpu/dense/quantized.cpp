// The composites on quantised weights.

#include "ir/quantized.hpp"

#include "backends/cpu/dense/linear.hpp"
#include "backends/cpu/loops.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/element.hpp"

namespace treadle::cpu {
namespace {

StoredRows rows_of(const ir::Use& codes, int64_t bits) {
  const int64_t bytes = codes.shape().back();
  return {bits == 8 ? Encoding::Int8 : Encoding::Int4, nullptr, bytes, ir::quantized::weights_in(bytes, bits)};
}

BilinearPtr make_quantized_linear(const ir::Node& node) {
  const StoredRows weights = rows_of(node.operands[1], node.attributes[0]);
  const int64_t n = node.shape.back();
  return make_linear({node.dtype, numel(node.shape) / n, n, weights.length, weights});
}

class DequantizeTask final : public Task {
 public:
  DequantizeTask(const ir::Node& node, ir::NodeId id)
      : node_(node),
        id_(id),
        rows_(rows_of(node.operands[0], node.attributes[0])),
        count_(numel(node.shape) / rows_.length),
        threads_(threads_for(count_, numel(node.shape) / 4)) {}

  std::size_t workspace_bytes() const override {
    return is_half(node_.dtype) ? threads_ * rows_.length * sizeof(float) : 0;
  }

  void run(const Frame& frame) const override {
    StoredRows rows = rows_;
    rows.data = frame.operand(node_.operands[0]);
    const int64_t length = rows.length;
    parallel_for(count_, threads_, [&](int64_t first, int64_t last, int part) {
      if (!is_half(node_.dtype))
        return widen(rows.from(first), last - first, 0, length, frame.result<float>(id_) + first * length, length);
      const MapLoop narrow = cast_loop(node_.dtype, DType::Float32);
      float* wide = part_at<float>(frame.workspace, 0) + part * length;
      for (int64_t row = first; row < last; ++row) {
        widen(rows.from(row), 1, 0, length, wide, length);
        narrow(frame.result<std::uint16_t>(id_) + row * length, wide, nullptr, nullptr, length);
      }
    });
  }

 private:
  const ir::Node& node_;
  ir::NodeId id_;
  StoredRows rows_;
  int64_t count_;
  int threads_;
};

}  // namespace

bool supports_quantized(std::span<const engine::Source> operands, const ir::Attributes& attributes) {
  return static_cast<DType>(attributes[1]) != DType::Float64 && std::ranges::all_of(operands, is_contiguous);
}

TaskPtr make_quantized_task(const ir::Graph& graph, ir::NodeId id) {
  if (graph[id].prim == ir::Prim::Dequantize) return std::make_unique<DequantizeTask>(graph[id], id);
  return make_bilinear_task(graph, id, make_quantized_linear);
}

}  // namespace treadle::cpu
