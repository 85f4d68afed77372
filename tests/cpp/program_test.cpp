#include "program/program.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <bit>
#include <cmath>
#include <thread>

#include "checkpoint/json.hpp"
#include "program/file.hpp"
#include "support.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/runtime.hpp"

namespace treadle::program {
namespace {

using table::Boxed;
using Floats = std::vector<float>;

Argument number(Scalar value) { return Boxed(value); }

Reference add_call(Code& code, Block& block, Call call, Reference::Kind kind = Reference::Kind::Tensor) {
  call.results = {code.add_value(kind)};
  return block.calls.emplace_back(std::move(call)).results[0];
}

/// Code of one input and one output, whose calls are yet to come.
Code unary_code(const Shape& shape) {
  Code code;
  code.name = "test";
  code.inputs = code.outputs = {{"x", DType::Float32, shape}};
  code.body.parameters = {code.add_value()};
  return code;
}

jit::Program linear_program() {
  Code code = unary_code({1, 2});
  const Tensor weight = tensor<float>({1, 2, 3, 4}, Shape{2, 2}).requires_grad_();
  code.weights = {{"weight", Weight::Role::Parameter, code.add_value(), weight}};
  code.body.results = {
      add_call(code, code.body, make_call("linear", {code.body.parameters[0], code.weights[0].reference}))};
  return jit::make_program(code, kCpu);
}

const Reference kX{0};
const Values kMatrix{tensor<float>({1, 2, 3, 4, 5, 6}, Shape{2, 3})};

Shape shape_of(const Call& call) { return std::get<Tensor>(evaluate(call, kMatrix)).shape(); }

TEST(MakeCall, ChoosesOverloadsByTypeAndName) {
  EXPECT_EQ(shape_of(make_call("max", {kX})), Shape{});
  EXPECT_EQ(shape_of(make_call("max", {kX, kX})), (Shape{2, 3}));
  EXPECT_EQ(std::get<Tensors>(evaluate(make_call("max", {kX}, {{"dim", number(1)}}), kMatrix)).size(), 2);
  EXPECT_EQ(std::get<Tensors>(evaluate(make_call("split", {kX, number(1), number(1)}), kMatrix)).size(), 3);
  EXPECT_EQ(std::get<Tensors>(evaluate(make_call("split", {kX, List{number(3)}, number(1)}), kMatrix)).size(), 1);
  EXPECT_EQ(qualified_name(*make_call("where", {kX, kX, kX}).op), "where");
  EXPECT_EQ(qualified_name(*make_call("Tensor.where", {kX, kX, kX}).op), "Tensor.where");
}

TEST(MakeCall, SpreadsVariadicParametersAndGathersOptions) {
  EXPECT_EQ(shape_of(make_call("view", {kX, number(3), number(-1)})), (Shape{3, 2}));
  EXPECT_EQ(shape_of(make_call("view", {kX, Boxed(Dims{6, 1})})), (Shape{6, 1}));
  const Call ones =
      make_call("ones", {number(2)}, {{"dtype", Boxed(DType::Int8)}, {"device", Boxed(std::string("cpu"))}});
  EXPECT_EQ(std::get<Tensor>(evaluate(ones, {})).dtype(), DType::Int8);
}

TEST(MakeCall, NamesWhatDoesNotFit) {
  EXPECT_EQ(error_of([] { make_call("frobnicate", {}); }), "Treadle has no op called 'frobnicate'");
  EXPECT_EQ(error_of([] { make_call("mm", {kX}); }), "mm: the argument `mat2` is missing");
  EXPECT_EQ(error_of([] { make_call("mm", {kX, number(2)}); }), "mm: `mat2` must be a tensor, not an int");
  EXPECT_EQ(error_of([] { make_call("mm", {kX, kX}, {{"input", kX}}); }), "mm: got two values for `input`");
  EXPECT_EQ(error_of([] { make_call("mm", {kX, kX, kX}); }), "mm: got 3 positional arguments, which is too many");
  EXPECT_EQ(error_of([] { make_call("ones", {number(2.5)}); }),
            "ones: `size` must be an int or a list of ints, not [a float]");
  EXPECT_TRUE(error_of([] { make_call("max", {}); }).starts_with("max: the arguments fit none of its forms"));
}

TEST(Replay, WritesInPlace) {
  Values values{tensor<float>({1, 2}), {}};
  Call call = make_call("add_", {kX, kX});
  call.results = {{1}};
  run(call, values);
  EXPECT_TRUE(std::get<Tensor>(values[1]).is_same(std::get<Tensor>(values[0])));
  EXPECT_EQ(std::get<Tensor>(values[0]).to_vector<float>(), (Floats{2, 4}));
}

TEST(Replay, RefusesToWriteSeveralResultsInPlace) {
  Call call = make_call("nn.functional.max_pool1d", {kX, number(1)}, {{"return_indices", number(true)}});
  call.in_place = true;
  EXPECT_EQ(error_of([&] { evaluate(call, kMatrix); }), "max_pool1d: an in-place op must give one tensor");
}

TEST(Replay, LetsGoOfValuesSoThatAChainIsOneKernel) {
  Code code = unary_code({4});
  Reference x = code.body.parameters[0];
  for (int i = 0; i < 10; ++i) x = add_call(code, code.body, make_call("add", {x, number(1)}));
  code.body.results = {x};
  const jit::Program program = jit::make_program(code, kCpu);
  const Tensor input = tensor<float>({1, 2, 3, 4});
  synchronize();
  const int64_t before = stats().kernels;
  EXPECT_EQ(program(input).to_vector<float>(), (Floats{11, 12, 13, 14}));
  EXPECT_EQ(stats().kernels - before, 1);
}

TEST(Replay, RefusesAValueOfTheWrongKind) {
  Code code = unary_code({4});
  const Reference false_int = add_call(code, code.body, make_call("relu", {kX}), Reference::Kind::Int);
  code.body.calls.back().scope = "Net/act";
  code.body.results = {add_call(code, code.body, make_call("unsqueeze", {kX, false_int}))};
  EXPECT_EQ(error_of([&] { jit::make_program(code, kCpu)(zeros({4})); }),
            "relu: the program expects a number where it got none (in Net/act)");
}

TEST(Replay, NestedBlocksSeeEnclosingValuesAfterARoundTrip) {
  Code code = unary_code({2});
  const Reference twice = add_call(code, code.body, make_call("mul", {kX, number(2)}));
  const Reference count = add_call(code, code.body, make_call("size", {kX, number(0)}), Reference::Kind::Int);
  auto body = std::make_shared<Block>();
  body->parameters = {code.add_value()};
  body->results = {add_call(code, *body, make_call("add", {body->parameters[0], twice}))};
  code.body.results = {add_call(code, code.body, make_call("counted_loop", {count, body, List{kX}}))};
  const Code read = decode(json::parse(json::print(encode(jit::code_of(jit::make_program(code, kCpu))))));
  EXPECT_EQ(jit::make_program(read, kCpu)(tensor<float>({1, 2, 3})).to_vector<float>(), (Floats{7, 14, 21}));
}

TEST(Program, NumbersKeepEveryBitInAFile) {
  const auto bits = [](double real) { return std::bit_cast<int64_t>(real); };
  const double signalling = std::bit_cast<double>(0xfff0'0000'0000'0123);
  for (const Scalar given :
       {Scalar(-0.0), Scalar(1.0), Scalar(0.1), Scalar(5e-324), Scalar(1e300), Scalar(-INFINITY), Scalar(signalling),
        Scalar(INT64_MIN), Scalar(INT64_MAX), Scalar(true), Scalar::complex(-0.0, INFINITY)}) {
    Code code = unary_code({1});
    code.input_nesting = {Nesting::Kind::Tuple, {{}}};
    code.body.results = {add_call(code, code.body, make_call("mul", {kX, number(given)}))};
    const Code read = decode(json::parse(json::print(encode(code))));
    const auto& found = std::get<Scalar>(std::get<Boxed>(read.body.calls[0].arguments[1]));
    EXPECT_EQ(std::tuple(found.kind(), found.integer(), bits(found.real()), bits(found.imag())),
              std::tuple(given.kind(), given.integer(), bits(given.real()), bits(given.imag())));
  }
}

TEST(Program, OneLoadedProgramServesEightThreads) {
  const std::string path = testing::TempDir() + "treadle_threads.program";
  linear_program().save(path);
  const jit::Program program = jit::load(path);
  std::filesystem::remove(path);
  std::atomic<int> right = 0;
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, thread] {
      const GradMode mode(thread % 2 == 0);
      for (int round = 0; round < 500; ++round) {
        const auto a = static_cast<float>(thread), b = static_cast<float>(round);
        right += program(tensor<float>({a, b}, Shape{1, 2})).to_vector<float>() == Floats{a + 2 * b, 3 * a + 4 * b};
      }
    });
  }
  threads.clear();
  EXPECT_EQ(right, 8 * 500);
}

TEST(Program, MovingKeepsHandlesAndGradients) {
  jit::Program program = linear_program();
  const Tensor weight = program.parameters().at(0);
  program(tensor<float>({10, 100}, Shape{1, 2})).backward(ones({1, 2}));
  EXPECT_EQ(weight.grad().to_vector<float>(), (Floats{10, 100, 10, 100}));
  const Device meta("meta");
  EXPECT_EQ(program.to(meta).device(), meta);
  EXPECT_EQ(weight.device(), meta);
  EXPECT_EQ(weight.grad().device(), meta);
}

}  // namespace
}  // namespace treadle::program
