#include "treadle/ops/linalg.hpp"

#include <gtest/gtest.h>

#include "backends/cpu/openblas.hpp"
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

TEST(OpenBlas, ProductIsTheSameInBands) {
  constexpr int64_t kInner = 3;
  constexpr int64_t kStride = 32;
  std::vector<double> a(kStride * kStride);
  for (std::size_t i = 0; i < a.size(); ++i) a[i] = static_cast<double>(i % 7);
  for (int variant = 0; variant < 8; ++variant) {
    const bool transpose_a = (variant & 1) != 0;
    const bool transpose_b = (variant & 2) != 0;
    const int64_t m = (variant & 4) != 0 ? 29 : 5;
    const int64_t n = 34 - m;
    std::vector<double> expected(m * n);
    for (int64_t at = 0; at < m * n * kInner; ++at) {
      const int64_t i = at / kInner / n;
      const int64_t j = at / kInner % n;
      const int64_t k = at % kInner;
      expected[at / kInner] +=
          a[transpose_a ? k * kStride + i : i * kStride + k] * a[transpose_b ? j * kStride + k : k * kStride + j];
    }
    std::vector<double> found(m * n);
    cpu::dgemm(transpose_a, transpose_b, m, n, kInner, a.data(), kStride, a.data(), kStride, found.data(), n, 3);
    EXPECT_EQ(found, expected) << "variant " << variant;
  }
}

}  // namespace
}  // namespace treadle
