// The dense kernels on each instruction set that this processor has. Small integers make every sum exact.

#include "backends/cpu/highway.hpp"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "composites/composite.hpp"
#include "treadle/autograd.hpp"
#include "treadle/ops/activation.hpp"
#include "treadle/ops/convolution.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/interpolate.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/normalization.hpp"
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

void check_convolution(DType dtype, const Shape& input, const Shape& weight, int64_t stride) {
  const auto convolve = [&](const Tensor& x, const Tensor& w) {
    return conv2d(x, w, {}, stride, 1, 1, input[1] / weight[1]);
  };
  const Tensor x = integers(input, dtype).requires_grad_();
  const Tensor w = integers(weight, dtype).requires_grad_();
  const Tensor y = convolve(x, w);
  EXPECT_TRUE(equal(y, convolve(x.to(DType::Int64), w.to(DType::Int64)).to(dtype)));
  const Tensor g = integers(y.shape(), dtype);
  y.backward(g);
  const Tensor dx = integers(x.shape(), dtype);
  const Tensor dw = integers(w.shape(), dtype);
  EXPECT_EQ(inner(x.grad(), dx), inner(g, convolve(dx, w)));
  EXPECT_EQ(inner(w.grad(), dw), inner(g, convolve(x, dw)));
}

TEST_P(Dense, ConvolutionAgreesWithIntegersAndItsGradientsAreItsTransposes) {
  for (const int64_t stride : {1, 2}) {
    check_convolution(DType::Float64, {2, 5, 13, 37}, {11, 5, 3, 3}, stride);
    check_convolution(DType::Float32, {2, 5, 13, 37}, {11, 5, 3, 3}, stride);
    check_convolution(DType::Float32, {2, 16, 13, 21}, {48, 16, 3, 3}, stride);
    check_convolution(DType::Float32, {2, 20, 13, 37}, {20, 1, 3, 3}, stride);
  }
}

TEST_P(Dense, PrivateLayoutsChangeNoBit) {
  const Tensor x = randn({2, 3, 45, 58});
  const Tensor shift = randn({40, 1, 1});
  const Tensors weights{randn({40, 3, 5, 5}),  randn({40, 1, 3, 3}),   randn({40, 1, 5, 5}),  randn({48, 40, 1, 1}),
                        randn({32, 48, 3, 3}), randn({700, 32, 3, 3}), randn({21, 700, 3, 3})};
  const auto network = [&](const auto& settle) {
    const auto layer = [&](const Tensor& input, int index, int64_t stride) {
      const Tensor& w = weights[index];
      return settle(conv2d(input, w, {}, stride, w.size(2) / 2, 1, input.size(1) / w.size(1)));
    };
    Tensor y = clamp(layer(x, 0, 1) * shift + shift, 0, 6);
    y = settle(layer(y, 1, 1) + y);
    y = tanh(layer(layer(layer(y, 2, 2), 3, 1), 4, 1));
    return layer(layer(settle(max_pool2d(y, 3, 1, 1)), 5, 2), 6, 1);
  };
  synchronize();
  const int64_t before = stats().channels_last;
  const Tensor fast = network([](Tensor y) { return y; });
  synchronize();
  EXPECT_EQ(stats().channels_last - before, 7);
  EXPECT_TRUE(equal(fast, network([](Tensor y) {
                      synchronize();
                      return y;
                    })));
}

TEST_P(Dense, RowsAndBlendsAgreeWithFloat64) {
  const auto error = [](const auto& function, const Tensor& x) {
    return amax(abs(function(x) - function(x.to(DType::Float64)))).template item<double>();
  };
  for (const int64_t length : {16, 37, 2100}) {
    const Tensor x = randn({2, 4, 3, length});
    const Tensor weight = rand({4});
    EXPECT_LT(error([](const Tensor& y) { return softmax(y, -1); }, x), 1e-6);
    EXPECT_LT(error([](const Tensor& y) { return log_softmax(y, -1); }, x), 1e-5);
    EXPECT_LT(error([&](const Tensor& y) { return layer_norm(y, {length}); }, x), 1e-5);
    EXPECT_LT(error([&](const Tensor& y) { return group_norm(y, 2, weight.to(y.dtype())); }, x), 1e-5);
    EXPECT_LT(error([&](const Tensor& y) { return interpolate(y, {6, 4 * length}, {}, "bilinear"); }, x), 1e-5);
  }
}

TEST_P(Dense, TransposedCopiesKeepEveryElement) {
  for (const DType dtype : {DType::Int16, DType::Float32, DType::Float64}) {
    for (const Shape& shape : {Shape{3, 40}, Shape{5, 7}, Shape{9, 70}, Shape{37, 19}}) {
      const Tensor rows = unsqueeze(arange(shape[0]), 1);
      const Tensor columns = unsqueeze(arange(shape[1]), 1);
      const Tensor x = (rows * 100 + t(columns)).to(dtype);
      EXPECT_TRUE(equal(contiguous(t(x)), (t(rows) * 100 + columns).to(dtype)));
    }
  }
}

TEST_P(Dense, FusedLstmAgreesWithItsEquations) {
  const Tensors inputs{randn({5, 3, 84}), randn({84, 21}) / 4, randn({3, 21}), randn({3, 21})};
  for (const Tensor& input : inputs) input.requires_grad_();
  Tensor hidden = inputs[2];
  Tensor memory = inputs[3];
  for (const Tensor& projected : unbind(inputs[0])) {
    const Tensors gates = chunk(projected + linear(hidden, inputs[1]), 4, 1);
    memory = sigmoid(gates[1]) * memory + sigmoid(gates[0]) * tanh(gates[2]);
    hidden = sigmoid(gates[3]) * tanh(memory);
  }
  const Tensors fused =
      composite::apply(composite::kLstm, {{inputs[0], inputs[1], stack({inputs[2], inputs[3]})}, {false}});
  const Tensor last = select(fused[0], 0, -1);
  EXPECT_TRUE(allclose(last, hidden, 0, 1e-5));
  const Tensors found = autograd::grad({sum(last + fused[1])}, inputs);
  const Tensors expected = autograd::grad({sum(hidden + memory)}, inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) EXPECT_TRUE(allclose(found[i], expected[i], 0, 1e-5)) << i;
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
