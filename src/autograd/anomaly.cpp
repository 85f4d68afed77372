#include "autograd/anomaly.hpp"

#include "core/fail.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/reduction.hpp"

namespace treadle::autograd {

constinit std::atomic<bool> checks_for_nan{false};

void require_no_nan(const Tensor& gradient) {
  if (gradient.device().type != DeviceType::Meta && any(isnan(gradient)).item<bool>())
    fail("it returned nan values, which anomaly detection refuses");
}

}  // namespace treadle::autograd
