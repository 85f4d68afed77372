#include "treadle/checkpoint.hpp"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <locale>
#include <sstream>

#include "treadle/ops/creation.hpp"
#include "treadle/ops/view.hpp"

namespace treadle {
namespace {

using Floats = std::vector<float>;

/// From the root of the repository, where the tests run.
const std::string kWrittenByPython = "tests/python/data/checkpoint_v1.safetensors";

TEST(Checkpoint, NestedStateReturnsWithItsSharing) {
  const Tensor weight = tensor<float>({1, 2, 3, 4}, Shape{2, 2});
  const std::map<std::string, Tensor> model{{"weight", weight}, {"transposed", t(weight)}};
  const std::string path = testing::TempDir() + "treadle_nested_state.safetensors";
  save(State::Dict{{"model", model}, {"epoch", 3}, {"rates", State::List{0.1, 1.0}}, {7, "seven"}}, path);

  const State state = load(path);
  std::filesystem::remove(path);
  EXPECT_EQ(state.at("epoch").as<int64_t>(), 3);
  EXPECT_EQ(state.at("rates").as<State::List>()[1].as<double>(), 1.0);
  EXPECT_EQ(state.as<State::Dict>().back().first.as<int64_t>(), 7);
  const auto tensors = state.at("model").state_dict();
  select(tensors.at("weight"), 0, 0).zero_();
  EXPECT_EQ(tensors.at("transposed").to_vector<float>(), (Floats{0, 3, 0, 4}));
}

TEST(Checkpoint, ReadsWhatPythonWroteAndWritesTheSameBytes) {
  const State state = load(kWrittenByPython);
  EXPECT_EQ(state.at("model").label(), "OrderedDict");
  EXPECT_EQ(state.at("model").at("column").as<Tensor>().to_vector<float>(), (Floats{2, 5}));
  EXPECT_TRUE(state.at("parameter").as<Tensor>().requires_grad());

  std::ostringstream original;
  original << std::ifstream(kWrittenByPython).rdbuf();
  std::ostringstream rewritten;
  save(state, rewritten);
  EXPECT_EQ(rewritten.str(), original.str());
}

TEST(Checkpoint, AStreamHoldsOneAfterAnother) {
  std::stringstream stream;
  save(ones({2}), stream);
  save("second", stream);
  EXPECT_EQ(load(stream, kCpu).as<Tensor>().to_vector<float>(), (Floats{1, 1}));
  EXPECT_EQ(load(stream).as<std::string>(), "second");
  EXPECT_THROW(load(stream), Error);
}

struct DecimalCommas : std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
  char do_thousands_sep() const override { return '.'; }
  std::string do_grouping() const override { return "\3"; }
};

TEST(Checkpoint, AccentsAndDecimalCommasChangeNothing) {
  const std::string path = testing::TempDir() + "treadle modèle";
  const std::locale outer = std::locale::global(std::locale(std::locale::classic(), new DecimalCommas));
  save(State::List{1234.5, full({1000}, 1234.5)}, path);
  const State::List items = load(path).as<State::List>();
  std::ostringstream text;
  text << select(items[1].as<Tensor>(), 0, 999);
  std::locale::global(outer);
  std::filesystem::remove(path);
  EXPECT_EQ(items[0].as<double>(), 1234.5);
  EXPECT_EQ(text.str(), "tensor(1234.5000)");
}

TEST(Checkpoint, MistakesAreErrors) {
  const State state = State::Dict{{"epoch", 3}};
  EXPECT_THROW(state.at("step"), Error);
  EXPECT_THROW(state.at("epoch").as<Tensor>(), Error);
  EXPECT_THROW(load(kWrittenByPython + ".absent"), Error);

  std::ostringstream stream;
  EXPECT_THROW(save("not UTF-8: \xff", stream), Error);
  State deep;
  for (int level = 0; level <= 100; ++level) deep = State::List(1, deep);
  EXPECT_THROW(save(deep, stream), Error);
  EXPECT_EQ(stream.str(), "");
}

}  // namespace
}  // namespace treadle
