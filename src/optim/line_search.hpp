#pragma once

#include <functional>

#include "treadle/tensor.hpp"

namespace treadle::optim {

/// The loss at one point of a line.
struct Probe {
  /// How far along the line it is.
  double length = 0;
  double loss = 0;
  /// The derivative of the loss by `length`.
  double slope = 0;
  Tensor gradient;
};

struct SearchLimits {
  /// Probes after the first.
  int64_t probes = 0;
  /// The search ends when the lengths left to try are closer together than this.
  double resolution = 0;
};

/// Looks for a point that meets the strong Wolfe conditions, starting with `length`, and returns the best that it
/// found. The method is that of Nocedal and Wright's Numerical Optimization, section 3.5.
Probe search_strong_wolfe(const std::function<Probe(double length)>& probe, const Probe& start, double length,
                          const SearchLimits& limits);

}  // namespace treadle::optim
