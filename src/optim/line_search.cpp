#include "optim/line_search.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace treadle::optim {
namespace {

constexpr double kSufficientDecrease = 1e-4;
constexpr double kSufficientFlatness = 0.9;

/// The minimum, within [low, high], of the cubic that has the losses and slopes of two probes.
double interpolate(const Probe& a, const Probe& b, double low, double high) {
  if (a.length > b.length) return interpolate(b, a, low, high);
  const double width = b.length - a.length;
  const double bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width;
  const double root = std::sqrt(bend * bend - a.slope * b.slope);
  const double minimum = b.length - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
  return std::isnan(minimum) ? (low + high) / 2 : std::min(std::max(minimum, low), high);
}

class Search {
 public:
  Search(const std::function<Probe(double)>& probe, const Probe& start, const SearchLimits& limits)
      : probe_(probe), start_(start), limits_(limits) {}

  /// Takes ever longer steps, until one will do or a minimum is known to lie behind it.
  Probe extend(double length) {
    Probe previous = start_, current = probe_(length);
    while (probes_ < limits_.probes) {
      if (!decreases_enough(current) || (probes_ > 1 && current.loss >= previous.loss)) return zoom(previous, current);
      if (is_flat_enough(current)) return current;
      if (current.slope >= 0) return zoom(previous, current);
      const double shortest = current.length + 0.01 * (current.length - previous.length);
      previous = std::exchange(current, next(interpolate(previous, current, shortest, 10 * current.length)));
    }
    return current.loss < start_.loss ? current : start_;
  }

 private:
  /// Narrows an interval that holds a minimum.
  Probe zoom(Probe best, Probe other) {
    if (other.loss < best.loss) std::swap(best, other);
    bool crept = false;
    while (probes_ < limits_.probes && std::abs(other.length - best.length) >= limits_.resolution) {
      const double low = std::min(best.length, other.length), high = std::max(best.length, other.length);
      double length = interpolate(best, other, low, high);
      // A trial near an end hardly narrows the interval, so two in a row are not allowed.
      const double margin = 0.1 * (high - low);
      const bool near_end = std::min(high - length, length - low) < margin;
      crept = near_end && !crept && length > low && length < high;
      if (near_end && !crept) length = high - length < length - low ? high - margin : low + margin;

      Probe trial = next(length);
      if (!decreases_enough(trial) || trial.loss >= best.loss) {
        other = std::move(trial);
        if (other.loss < best.loss) std::swap(best, other);
        continue;
      }
      if (is_flat_enough(trial)) return trial;
      if (trial.slope * (other.length - best.length) >= 0) other = best;
      best = std::move(trial);
    }
    return best;
  }

  Probe next(double length) {
    ++probes_;
    return probe_(length);
  }
  bool decreases_enough(const Probe& point) const {
    return point.loss <= start_.loss + kSufficientDecrease * point.length * start_.slope;
  }
  bool is_flat_enough(const Probe& point) const { return std::abs(point.slope) <= -kSufficientFlatness * start_.slope; }

  const std::function<Probe(double)>& probe_;
  const Probe& start_;
  SearchLimits limits_;
  int64_t probes_ = 0;
};

}  // namespace

Probe search_strong_wolfe(const std::function<Probe(double)>& probe, const Probe& start, double length,
                          const SearchLimits& limits) {
  return Search(probe, start, limits).extend(length);
}

}  // namespace treadle::optim
