#pragma once

#include <functional>
#include <limits>
#include <vector>

#include "ops/pointwise_support.hpp"

// What the special functions share. They are composed of elementwise ops without a branch, so they fuse, and run on
// every device. Each piece of a domain is computed for all elements, and `where` picks among the pieces.

namespace treadle {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The dtype of a function of real numbers.
DType real_result(DType dtype);

/// `compute(input)` outside the graph, in at least float32, and rounded once.
template <class Compute>
Tensor evaluate(const Tensor& input, const Compute& compute) {
  const DType dtype = real_result(input.dtype());
  return compute(widened(input.detach().to(dtype))).to(dtype);
}

/// A smooth function on an interval, as its Chebyshev series. The terms come from samples in extended precision, which
/// takes under a millisecond, so that the source holds definitions and no tables.
class Approximation {
 public:
  using Exact = long double;

  Approximation(double low, double high, const std::function<Exact(Exact)>& function);

  /// `x` is float32 or float64, and takes as many terms as it needs. Outside the interval the result means nothing.
  Tensor operator()(const Tensor& x) const;

 private:
  double middle_;
  double radius_;
  std::vector<double> terms_;
};

/// Of float32 or float64.
Tensor inverse_erf(const Tensor& y);
/// erfinv(y) / y, as a function of -log(1 - y²), which a caller can often get without cancellation.
Tensor inverse_erf_ratio(const Tensor& depth);

}  // namespace treadle
