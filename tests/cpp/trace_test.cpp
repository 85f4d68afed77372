#include <gtest/gtest.h>

#include "program/program.hpp"
#include "support.hpp"
#include "treadle/autograd.hpp"
#include "treadle/jit.hpp"
#include "treadle/nn.hpp"
#include "treadle/ops.hpp"

namespace treadle {
namespace {

TEST(Trace, AModuleKeepsItsNamesAndServesAnyBatch) {
  nn::Sequential model(nn::Conv2d(1, 2, 3, {.padding = 1}), nn::BatchNorm(2), nn::MaxPool2d(2), nn::Flatten(),
                       nn::Linear(8, 4), nn::LayerNorm(4), nn::Dropout(), Residual());
  const jit::Program training = jit::trace(model, randn({2, 1, 4, 4}));
  training(randn({3, 1, 4, 4}));
  EXPECT_EQ(model.state_dict().at("1.num_batches_tracked").item<int>(), 2);

  const jit::Program program = jit::trace(model.eval(), randn({2, 1, 4, 4}));
  const Tensor images = randn({5, 1, 4, 4});
  EXPECT_TRUE(equal(program(images), model(images)));
  EXPECT_EQ(program.named_parameters().back().first, "7.inner.bias");
  const std::vector<program::Call>& calls = jit::code_of(program).body.calls;
  EXPECT_EQ(jit::code_of(program).name, "Sequential");
  EXPECT_EQ(calls[calls.size() - 4].scope, "Sequential/7/inner");
  EXPECT_EQ(calls.back().scope, "Sequential/7");
}

TEST(Trace, ReadingOneSizeGuardsThatDimensionAlone) {
  const auto by_width = [](const Tensors& in) { return Tensors{in[0] / in[0].size(1)}; };
  const jit::Program program = jit::trace(by_width, {ones({2, 4})});
  EXPECT_TRUE(equal(program(ones({3, 4})), full({3, 4}, 0.25)));
  EXPECT_TRUE(error_of([&] { program(ones({2, 5})); }).starts_with("guard: input.size(1) is 5"));

  const jit::Program fixed = jit::trace([](const Tensors& in) { return Tensors{ones(in[0].shape())}; }, {ones({2, 4})});
  EXPECT_TRUE(error_of([&] { fixed(ones({3, 4})); }).starts_with("guard: input.size(0) is 3"));
}

// The ops that Python does not reach through their C++ functions.
TEST(Trace, RecordsWhatOnlyCppCalls) {
  const Tensor kernel = randn({1, 1, 2, 2});
  const Function function = [&](const Tensors& in) {
    const Tensor& x = in[0];
    const Tensor order = argsort(x);
    const Tensor total = tensor<float>({1, 2, 3, 4});
    total += sum(x, 0);
    total.update_([](const Tensor& before) { return exp(before) - before; });
    index_put_(total, {Slice{1, {}, 2}}, index(x, {-1, Slice{{}, 2}}));
    const Tensor leaf = x.detach().requires_grad_();
    return Tensors{total,
                   conv1d(unsqueeze(x, 1), select(kernel, 2, 0)),
                   conv1d(unsqueeze(x, 1), select(kernel, 2, 0), {}, 1, "same"),
                   conv2d(unsqueeze(x, 0), kernel, {}, 1, "same"),
                   scatter(x, 1, order, x),
                   scatter(x, 1, slice(order, 1, 0, 2), 7),
                   bernoulli(sigmoid(x)),
                   unique(order, false, true)[2],
                   matrix_transpose(x).to(DType::Float64).to(kCpu),
                   autograd::grad({sum(leaf * leaf)}, {leaf})[0]};
  };
  const jit::Program program = jit::trace(function, {randn({2, 4})});
  const Tensor x = randn({3, 4});
  manual_seed(0);
  const Tensors expected = function({x});
  manual_seed(0);
  const Tensors results = program.run({x});
  for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(equal(results.at(i), expected[i])) << i;
}

TEST(Trace, TheCheckFailsOnStateThatItCannotSee) {
  int calls = 0;
  const auto counting = [&](const Tensors& in) { return Tensors{in[0] + ++calls}; };
  EXPECT_TRUE(error_of([&] { jit::trace(counting, {ones({2})}); }).starts_with("check_trace: the result 'output'"));
  EXPECT_EQ(jit::trace(counting, {ones({})}, {.check_trace = false})(ones({})).item<int>(), 4);
}

}  // namespace
}  // namespace treadle
