#pragma once

#include "backends/xla/stablehlo/builder.hpp"

// Functions of float32 and float64 that StableHLO has no op for. The dialect `chlo` has some, but promises nothing from
// one version of a plugin to the next.

namespace treadle::xla::hlo {

/// Exact at the powers of `base`, as C's functions are.
Array logarithm(const Array& x, double base, double log_of_e);
Array hypotenuse(const Array& a, const Array& b);
/// sqrt(1 - x^2), which keeps its digits where x is nearly 1.
Array other_leg(const Array& x);
Array hyperbolic_sine(const Array& x);
Array hyperbolic_cosine(const Array& x);
Array error_function(const Array& x);
Array complementary_error_function(const Array& x);
Array log_gamma(const Array& x);

}  // namespace treadle::xla::hlo
