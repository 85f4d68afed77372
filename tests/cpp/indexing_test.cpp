#include "treadle/ops/indexing.hpp"

#include <gtest/gtest.h>

#include "treadle/ops/creation.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/random.hpp"
#include "treadle/ops/sorting.hpp"
#include "treadle/ops/view.hpp"

namespace treadle {
namespace {

using Values = std::vector<int64_t>;

Tensor grid() { return view(arange(12), {3, 4}); }

TEST(Indexing, ReadsAsPythonDoes) {
  const Tensor x = grid();
  EXPECT_EQ(index(x, {1, Slice{1, 3}}).to_vector<int64_t>(), (Values{5, 6}));
  EXPECT_EQ(index(x, {Ellipsis{}, -1, NewAxis{}}).shape(), (Shape{3, 1}));
  EXPECT_EQ(index(x, {Slice{.step = 2}, tensor<int64_t>({3, 0})}).to_vector<int64_t>(), (Values{3, 0, 11, 8}));
  EXPECT_EQ(index(x, {x > 9}).to_vector<int64_t>(), (Values{10, 11}));
}

TEST(Indexing, WritesAndAccumulates) {
  const Tensor x = grid();
  index_put_(x, {Slice{1}}, 0);
  index_put_(x, {tensor<int64_t>({2, 2}), 0}, 5, /*accumulate=*/true);
  EXPECT_EQ(x.to_vector<int64_t>(), (Values{0, 1, 2, 3, 0, 0, 0, 0, 10, 0, 0, 0}));
}

TEST(Indexing, RefusesAPositionOutOfRange) {
  try {
    index(grid(), {tensor<int64_t>({3})});
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::Index);
    EXPECT_STREQ(error.what(), "index: index 3 is out of bounds for dimension 0 with size 3");
  }
}

TEST(Sorting, UndoesARandomPermutation) {
  const Tensor shuffled = randperm(100, {}, Generator(1));
  const auto [values, indices] = sort(shuffled);
  EXPECT_EQ(values.to_vector<int64_t>(), arange(100).to_vector<int64_t>());
  EXPECT_EQ(index(shuffled, {indices}).to_vector<int64_t>(), values.to_vector<int64_t>());
}

}  // namespace
}  // namespace treadle
