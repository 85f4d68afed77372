#include "treadle/nn.hpp"

#include <gtest/gtest.h>

#include "support.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/random.hpp"
#include "treadle/ops/reduction.hpp"

namespace treadle {
namespace {

nn::Sequential classifier() {
  return nn::Sequential(nn::Conv2d(1, 2, 3, {.padding = 1, .bias = false}), nn::BatchNorm(2), nn::ReLU(),
                        nn::MaxPool2d(2), nn::Flatten(), nn::Linear(8, 4), Residual());
}

TEST(Module, NamesItsMembersAsPyTorchDoes) {
  std::string names;
  const nn::Sequential model = classifier();
  for (const auto& [name, tensor] : model.named_parameters()) names += name + " ";
  EXPECT_EQ(names, "0.weight 1.weight 1.bias 5.weight 5.bias 6.gain 6.inner.weight 6.inner.bias ");
  EXPECT_EQ(model.named_buffers().size(), 3U);
  EXPECT_EQ(model.state_dict().size(), 11U);
  EXPECT_THROW(model[7], Error);
}

TEST(Module, LearnsAndItsStateCarriesOver) {
  manual_seed(0);
  nn::Sequential model = classifier();
  const Tensor images = randn({4, 1, 4, 4});
  const Tensor labels = arange(4);
  for (int step = 0; step < 60; ++step) {
    model.zero_grad();
    cross_entropy(model(images), labels).backward();
    const NoGrad no_grad;
    for (const Tensor& parameter : model.parameters()) parameter -= 0.2 * parameter.grad();
  }
  EXPECT_TRUE(equal(argmax(model.eval()(images), 1), labels));

  nn::Sequential twin = classifier();
  twin.load_state_dict(model.state_dict());
  EXPECT_TRUE(equal(twin.eval()(images), model(images)));
}

TEST(Module, ARefusedStateChangesNothing) {
  nn::Linear layer(2, 2);
  const Tensor before = clone(layer.bias.detach());
  EXPECT_THROW(layer.load_state_dict({{"bias", ones({2})}, {"weight", ones({3, 2})}}), Error);
  EXPECT_THROW(layer.load_state_dict({{"bias", ones({2})}}), Error);
  EXPECT_TRUE(equal(layer.bias, before));
  layer.load_state_dict({{"bias", ones({2})}, {"other", ones({2})}}, /*strict=*/false);
  EXPECT_TRUE(equal(layer.bias, ones({2})));
}

TEST(Module, ConversionKeepsHandlesAndIntegers) {
  nn::BatchNorm layer(2);
  const Tensor handle = layer.parameters()[0];
  sum(layer(randn({3, 2}))).backward();
  layer.to(DType::Float64);
  EXPECT_EQ(handle.dtype(), DType::Float64);
  EXPECT_EQ(handle.grad().dtype(), DType::Float64);
  EXPECT_EQ(layer.running_var.dtype(), DType::Float64);
  EXPECT_EQ(layer.num_batches_tracked.dtype(), DType::Int64);
  EXPECT_EQ(layer.num_batches_tracked.item<int64_t>(), 1);
}

TEST(Layers, FitTogetherForSequences) {
  nn::Sequential model(nn::Embedding(5, 6, /*padding_idx=*/0), nn::LayerNorm(6), nn::Conv1d(3, 2, 3), nn::GELU(),
                       nn::MaxPool1d(2), nn::Dropout(1));
  const Tensor tokens = randint(0, 5, {7, 3});
  EXPECT_TRUE(equal(model(tokens), zeros({7, 2, 2})));
  EXPECT_TRUE(any(model.eval()(tokens) != 0).item<bool>());
  EXPECT_THROW(nn::Conv2d(3, 4, 1, {.groups = 2}), Error);
}

}  // namespace
}  // namespace treadle
