#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "engine/bounded_cache.hpp"
#include "tensor/primitives.hpp"
#include "treadle/treadle.hpp"

namespace treadle {
namespace {

using Floats = std::vector<float>;

TEST(Tensor, ViewsShareWritesAndEarlierResultsDoNot) {
  const Tensor x = tensor<float>({1, 2, 3, 4}, Shape{2, 2});
  const Tensor before = x * 10;
  select(t(x), 0, 1) += 5;
  EXPECT_EQ(x.to_vector<float>(), (Floats{1, 7, 3, 9}));
  EXPECT_EQ(before.to_vector<float>(), (Floats{10, 20, 30, 40}));
}

TEST(Tensor, ErrorsNameTheOutermostOpAndTheValues) {
  try {
    lerp(ones({2, 3}), ones({4}), 0.5);
    FAIL() << "no error";
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "lerp: cannot broadcast [4] with [2, 3]: the sizes differ at dimension 1");
  }
  EXPECT_THROW(Tensor().shape(), Error);
}

TEST(Tensor, OutOfMemoryIsAnError) {
  EXPECT_THROW(zeros({int64_t{1} << 50}), Error);
  EXPECT_EQ(sum(ones({3})).item<int>(), 3);
}

TEST(Autograd, GivesFirstAndSecondDerivatives) {
  const Tensor x = tensor<float>({2, 3}, {}, {.requires_grad = true});
  const Tensor slope = autograd::grad({sum(x * x * x)}, {x}, {}, {.create_graph = true})[0];
  EXPECT_EQ(slope.to_vector<float>(), (Floats{12, 27}));
  sum(slope).backward();
  EXPECT_EQ(x.grad().to_vector<float>(), (Floats{12, 18}));
}

TEST(Engine, AForkedChildCanUseAGeneratorThatAnotherThreadWasUsing) {
  const Generator generator(1);
  const std::jthread user([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) generator.manual_seed(1);
  });
  for (int attempt = 0; attempt < 20; ++attempt) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(10);
      generator.manual_seed(2);
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

TEST(Engine, ThreadsShareAParameterAndEachOthersPendingWork) {
  constexpr int kThreads = 4;
  constexpr int kSteps = 500;
  const Tensor weight = ones({64}, {.requires_grad = true});
  const Tensor pending = arange(64.0) * 2;
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&] {
      for (int step = 0; step < kSteps; ++step) sum(weight * pending).backward();
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_TRUE(equal(weight.grad(), pending * (kThreads * kSteps)));
}

// The answers are those that the generator's authors publish for Threefry-2x32-20.
TEST(Engine, RandomBitsAreThreefrys) {
  const auto draw = [](Generator::State state, Device device) {
    const Generator generator(0);
    generator.set_state({state.seed, state.counter - 40});
    return prim::random_bits({99}, DType::Int64, device, generator).to_vector<int64_t>()[40];
  };
  for (const Device device : devices()) {
    EXPECT_EQ(draw({0, 0}, device), static_cast<int64_t>(0x99ba4efe6b200159));
    EXPECT_EQ(draw({~0ULL, ~0ULL}, device), static_cast<int64_t>(0xbb002be71cb996fc));
    EXPECT_EQ(draw({0x0370734413198a2e, 0x85a308d3243f6a88}, device), static_cast<int64_t>(0x483df7a0c4923a9c));
  }
}

TEST(BoundedCache, DropsTheLeastRecentlyUsed) {
  using Key = std::vector<ir::Word>;
  engine::BoundedCache<int> cache(2, 5);
  cache.insert(Key{1}, 10);
  cache.insert(Key{2}, 20);
  EXPECT_EQ(*cache.find(Key{1}), 10);
  cache.insert(Key{3}, 30);
  EXPECT_EQ(cache.find(Key{2}), nullptr);
  EXPECT_EQ(*cache.find(Key{1}), 10);
  cache.insert(Key{4, 4, 4, 4, 4}, 40);
  EXPECT_EQ(cache.find(Key{1}), nullptr);
}

}  // namespace
}  // namespace treadle
