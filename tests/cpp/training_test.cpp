#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <treadle/treadle.hpp>

namespace treadle {
namespace {

Tensor distance_to_target(const Tensor& weight) { return sum(square(weight - tensor<double>({1, -2}))); }

Tensor origin() { return zeros({2}, {.dtype = DType::Float64, .requires_grad = true}); }

void descend(optim::Optimizer& optimizer, int steps) {
  for (int step = 0; step < steps; ++step) {
    optimizer.step([&] {
      optimizer.zero_grad();
      Tensor loss = distance_to_target(optimizer.parameters()[0]);
      loss.backward();
      return loss;
    });
  }
}

template <class Optimizer>
void expect_exact_resumption(const decltype(Optimizer::options)& options) {
  const Tensor weight = origin();
  Optimizer optimizer({weight}, options);
  descend(optimizer, 3);
  const Tensor copy = clone(weight.detach()).requires_grad_();
  Optimizer resumed({copy}, options);
  resumed.load_state_dict(optimizer.state_dict());
  descend(optimizer, 3);
  descend(resumed, 3);
  EXPECT_EQ(copy.to_vector<double>(), weight.to_vector<double>());
  EXPECT_LT(distance_to_target(weight).item<double>(), 5);
}

TEST(Optimizers, DescendAndResumeExactly) {
  expect_exact_resumption<optim::SGD>({.lr = 0.01, .momentum = 0.9});
  expect_exact_resumption<optim::Adam>({.amsgrad = true});
  expect_exact_resumption<optim::AdamW>({});
  expect_exact_resumption<optim::RMSprop>({.momentum = 0.5, .centered = true});
  expect_exact_resumption<optim::Adagrad>({.lr_decay = 0.1});
  expect_exact_resumption<optim::Adadelta>({});
  expect_exact_resumption<optim::LBFGS>({.lr = 0.1, .max_iter = 2});
}

TEST(Optimizers, FollowTheirOptionsWithoutNewPlans) {
  const Tensor weight = origin();
  optim::SGD optimizer({weight}, {.lr = 0});
  descend(optimizer, 3);
  const int64_t plans = stats().plans;
  optimizer.options.lr = 0.5;
  descend(optimizer, 1);
  EXPECT_EQ(stats().plans, plans);
  EXPECT_EQ(weight.to_vector<double>(), (std::vector<double>{1, -2}));
}

TEST(Optimizers, RefuseWhatDoesNotFit) {
  const Tensor weight = origin();
  EXPECT_THROW(optim::SGD({weight, weight}), Error);
  EXPECT_THROW(optim::SGD({weight * 2}), Error);
  EXPECT_THROW(optim::Adam({weight}, {.eps = -1}), Error);
  EXPECT_THROW(optim::LBFGS({weight}).step({}), Error);

  optim::Adam adam({weight});
  descend(adam, 2);
  EXPECT_THROW(optim::SGD({weight}).load_state_dict(adam.state_dict()), Error);
  EXPECT_THROW(optim::LBFGS({weight}).load_state_dict(adam.state_dict()), Error);
  EXPECT_THROW(adam.load_state_dict({{"0.step", zeros({})}, {"0.exp_avg", zeros({3})}}), Error);
  EXPECT_EQ(adam.state_dict().at("0.step").item<int64_t>(), 2);
}

TEST(Idx, ReadsBigEndianElementsAndRefusesATruncatedFile) {
  using namespace std::string_literals;
  const std::string path = testing::TempDir() + "treadle-" + std::to_string(getpid()) + ".idx";
  std::ofstream(path, std::ios::binary) << "\0\0\x0b\x01\0\0\0\x02\x01\x02\xff\xfe"s;
  EXPECT_EQ(data::read_idx(path).to_vector<std::int16_t>(), (std::vector<std::int16_t>{258, -2}));
  std::filesystem::resize_file(path, 11);
  EXPECT_THROW(data::read_idx(path), Error);
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace treadle
