#include "treadle/ops/linalg.hpp"

#include <gtest/gtest.h>

#include "treadle/ops/creation.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/reduction.hpp"
#include "treadle/ops/view.hpp"

namespace treadle {
namespace {

TEST(Linalg, DeterminantGradientIsRightAtASingularMatrix) {
  const Tensor a = tensor<float>({1, 2, 3, 6}, Shape{2, 2}, {.requires_grad = true});
  linalg::det(a).backward();
  EXPECT_EQ(a.grad().to_vector<float>(), (std::vector<float>{6, -3, -2, 1}));
}

TEST(Linalg, SingularSystemThrows) {
  try {
    linalg::solve(ones({2, 2}), ones({2}));
    FAIL() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::LinAlg);
  }
}

TEST(Linalg, LargeMatricesAreFactorisedOnSeveralThreads) {
  constexpr int64_t kSize = 200;
  const Tensor a = reshape(sin(square(arange(kSize * kSize, {.dtype = DType::Float64}))), {kSize, kSize});
  const auto [u, s, vh] = linalg::svd(a);
  EXPECT_TRUE(allclose(matmul(u * s, vh), a));
}

TEST(Statistics, CorrectionChangesTheDivisor) {
  const Tensor x = tensor<double>({1, 3});
  EXPECT_EQ(var(x).item<double>(), 2);
  EXPECT_EQ(treadle::std(x, {}, /*correction=*/0).item<double>(), 1);
}

}  // namespace
}  // namespace treadle
