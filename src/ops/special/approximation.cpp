#include "ops/special/approximation.hpp"

#include <cmath>
#include <numbers>

namespace treadle {

DType real_result(DType dtype) {
  if (is_complex(dtype)) fail(ErrorKind::NotImplemented, "{} is not supported", dtype);
  return floating_dtype(dtype);
}

Approximation::Approximation(double low, double high, const std::function<Exact(Exact)>& function)
    : middle_((low + high) / 2), radius_((high - low) / 2) {
  constexpr int kSamples = 56;
  std::array<Exact, kSamples> sums{};
  for (int i = 0; i < kSamples; ++i) {
    const Exact t = std::cos(std::numbers::pi_v<Exact> * (2 * i + 1) / (2 * kSamples));
    const Exact value = function(middle_ + radius_ * t);
    Exact previous = t;
    Exact current = 1;
    for (Exact& total : sums) {
      total += value * current;
      previous = std::exchange(current, 2 * t * current - previous);
    }
  }
  for (const Exact total : sums) terms_.push_back(static_cast<double>(total * (terms_.empty() ? 1 : 2) / kSamples));
}

Tensor Approximation::operator()(const Tensor& x) const {
  const double largest = std::abs(std::ranges::max(terms_, {}, [](double term) { return std::abs(term); }));
  const double negligible = largest * epsilon(x.dtype()) / 16;
  // What follows two negligible terms is the noise of the samples.
  std::size_t count = 3;
  while (count + 1 < terms_.size() && std::abs(terms_[count]) + std::abs(terms_[count + 1]) > negligible) ++count;

  // Clenshaw's recurrence.
  const Tensor twice = (x - middle_) * (2 / radius_);
  Tensor later = twice * terms_[count - 1] + terms_[count - 2];
  Tensor current = twice * later + (terms_[count - 3] - terms_[count - 1]);
  for (std::size_t k = count - 3; k-- > 0;) later = std::exchange(current, twice * current - later + terms_[k]);
  return current - twice * later * 0.5;
}

}  // namespace treadle
