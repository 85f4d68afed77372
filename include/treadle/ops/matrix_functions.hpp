#pragma once

#include "treadle/ops/linalg.hpp"

// The rest of linear algebra, with the conventions of `linalg.hpp`.

namespace treadle::linalg {

// These give LAPACK's status last, which is 0 for each matrix that could be factorised, and raise only if asked to.

std::array<Tensor, 2> cholesky_ex(const Tensor& a, bool upper = false, bool check_errors = false);
std::array<Tensor, 2> inv_ex(const Tensor& a, bool check_errors = false);
std::array<Tensor, 2> solve_ex(const Tensor& a, const Tensor& b, bool left = true, bool check_errors = false);
/// L and U in one matrix, and for each row the one that it was swapped with, counting from 1.
std::array<Tensor, 3> lu_factor_ex(const Tensor& a, bool check_errors = false);

/// P, L and U, with `P L U = a`.
std::array<Tensor, 3> lu(const Tensor& a);
/// As `solve`, with the matrices that `lu_factor_ex` took apart, or their adjoints.
Tensor lu_solve(const Tensor& factors, const Tensor& pivots, const Tensor& b, bool left = true, bool adjoint = false);

/// The first columns of the product of the reflections `I - tau[i] v vᴴ`, where v is column i of `a` below a 1.
Tensor householder_product(const Tensor& a, const Tensor& tau);

Tensor matrix_exp(const Tensor& a);
/// A negative `n` takes the inverse.
Tensor matrix_power(const Tensor& a, int64_t n);
/// How many singular values pass the tolerances of `pinv`.
Tensor matrix_rank(const Tensor& a, const std::optional<Operand>& atol = {}, const std::optional<Operand>& rtol = {},
                   bool hermitian = false);
/// The product of matrices, in the order that takes the fewest multiplications. The first and last may be vectors.
Tensor multi_dot(const Tensors& tensors);

}  // namespace treadle::linalg

namespace treadle {

/// x with `a x = b`, where `factor` is the Cholesky factor of a.
Tensor cholesky_solve(const Tensor& b, const Tensor& factor, bool upper = false);
Tensor cholesky_inverse(const Tensor& factor, bool upper = false);

}  // namespace treadle
