#include <algorithm>

#include "ops/support.hpp"
#include "treadle/ops/detection.hpp"
#include "treadle/ops/sorting.hpp"

namespace treadle {
namespace {

template <class Real>
struct Box {
  Real left, top, right, bottom;

  Real area() const { return (right - left) * (bottom - top); }
  Real overlap(const Box& other) const {
    const Real width = std::max<Real>(0, std::min(right, other.right) - std::max(left, other.left));
    const Real height = std::max<Real>(0, std::min(bottom, other.bottom) - std::max(top, other.top));
    return width * height / (area() + other.area() - width * height);
  }
};

/// In the boxes' own precision, which decides an overlap that is at the threshold.
template <class Real>
std::vector<int64_t> survivors(const Tensor& dets, const std::vector<int64_t>& order, double threshold) {
  std::vector<Box<Real>> boxes(order.size());
  dets.read(boxes.data(), dtype_of<Real>());
  std::vector<int64_t> kept;
  for (const int64_t candidate : order) {
    const auto suppresses = [&](int64_t better) { return boxes[better].overlap(boxes[candidate]) > threshold; };
    if (std::ranges::none_of(kept, suppresses)) kept.push_back(candidate);
  }
  return kept;
}

}  // namespace

Tensor nms(const Tensor& dets, const Tensor& scores, double iou_threshold) {
  TREADLE_OP(dets, scores, iou_threshold);
  require_floating(dets, "dets");
  if (dets.dim() != 2 || dets.size(1) != 4 || scores.shape() != Shape{dets.size(0)})
    fail("expected boxes [n, 4] and scores [n], but got {} and {}", dets.shape(), scores.shape());
  const auto order = argsort(scores.detach(), 0, /*descending=*/true).to_vector<int64_t>();
  const auto choose = dets.dtype() == DType::Float64 ? survivors<double> : survivors<float>;
  return tensor(choose(dets.detach(), order, iou_threshold), {}, {.device = dets.device()});
}

namespace {

const table::Rows kRows{
    table::op<nms>("(dets, scores, iou_threshold)", kPrivate, "The boxes that overlap no better one too much."),
};

}  // namespace
}  // namespace treadle
