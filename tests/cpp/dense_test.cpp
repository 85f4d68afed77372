// The dense kernels on each instruction set that this processor has. Small integers make every sum exact.

#include "backends/cpu/highway.hpp"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "treadle/autograd.hpp"
#include "treadle/ops/convolution.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/pooling.hpp"
#include "treadle/ops/random.hpp"
#include "treadle/ops/reduction.hpp"
#include "treadle/ops/view.hpp"
#include "treadle/runtime.hpp"

namespace treadle {
namespace {

class Dense : public testing::TestWithParam<std::int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

Tensor integers(const Shape& shape, DType dtype) { return floor(rand(shape) * 5 - 2).to(dtype); }

/// The sum of the products, which for a linear op is the same on either side of it.
double inner(const Tensor& a, const Tensor& b) { return sum(a.to(DType::Float64) * b).item<double>(); }

TEST_P(Dense, MatmulAgreesWithIntegers) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const Shape& size : {Shape{1, 70, 45}, Shape{50, 10, 123}, Shape{10, 700, 50}, Shape{77, 331, 301}}) {
      const Tensor a = integers({size[0], size[2]}, dtype);
      const Tensor b = integers({size[2], size[1]}, dtype);
      const Tensor expected = mm(a.to(DType::Int64), b.to(DType::Int64)).to(dtype);
      for (const Tensor& left : {a, t(contiguous(t(a)))}) {
        for (const Tensor& right : {b, t(contiguous(t(b)))}) EXPECT_TRUE(equal(mm(left, right), expected));
      }
    }
  }
}

TEST_P(Dense, ConvolutionAgreesWithIntegersAndItsGradientsAreItsTransposes) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const int64_t stride : {1, 2}) {
      const Tensor x = integers({2, 5, 13, 37}, dtype).requires_grad_();
      const Tensor w = integers({11, 5, 3, 3}, dtype).requires_grad_();
      const Tensor y = conv2d(x, w, {}, stride, 1);
      EXPECT_TRUE(equal(y, conv2d(x.to(DType::Int64), w.to(DType::Int64), {}, stride, 1).to(dtype)));
      const Tensor g = integers(y.shape(), dtype);
      y.backward(g);
      const Tensor dx = integers(x.shape(), dtype);
      const Tensor dw = integers(w.shape(), dtype);
      EXPECT_EQ(inner(x.grad(), dx), inner(g, conv2d(dx, w, {}, stride, 1)));
      EXPECT_EQ(inner(w.grad(), dw), inner(g, conv2d(x, dw, {}, stride, 1)));
    }
  }
}

TEST_P(Dense, VectorisedPoolingAgreesWithFloat64) {
  for (const int64_t size : {2, 3}) {
    const Tensor x = integers({2, 3, 9, 75}, DType::Float32).requires_grad_();
    const auto pooled = [&](const Tensor& input) { return max_pool2d(input, size, 2) + avg_pool2d(input, 2); };
    const Tensor y = pooled(x);
    const Tensor expected = pooled(x.to(DType::Float64)).to(DType::Float32);
    EXPECT_TRUE(equal(y, expected));
    const Tensor g = integers(y.shape(), DType::Float32);
    EXPECT_TRUE(equal(autograd::grad({y}, {x}, {g})[0], autograd::grad({expected}, {x}, {g})[0]));
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, Dense, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& info) { return std::string(hwy::TargetName(info.param)); });

}  // namespace
}  // namespace treadle
