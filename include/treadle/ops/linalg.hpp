#pragma once

#include <array>
#include <string_view>

#include "treadle/ops/statistics.hpp"
#include "treadle/tensor.hpp"

// Linear algebra on the matrices in the last two dimensions, of float32, float64, complex64 or complex128. A matrix
// that cannot be factorised raises `ErrorKind::LinAlg`: at the call on the CPU, and at the next read elsewhere.

namespace treadle::linalg {

/// The gradient is the matrix of cofactors, at singular matrices too.
Tensor det(const Tensor& a);
/// The determinant's sign, and the logarithm of its magnitude.
std::array<Tensor, 2> slogdet(const Tensor& a);

Tensor inv(const Tensor& a);
/// x with `a x = b`, or `x a = b` unless `left`. `b` is vectors if it has one dimension, or the shape of `a` without
/// the last.
Tensor solve(const Tensor& a, const Tensor& b, bool left = true);
/// As `solve`, reading one triangle of `a`; `b` is always matrices.
Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool left = true, bool unitriangular = false);

/// The lower triangular l with `l lᴴ = a`, or its adjoint if `upper`.
Tensor cholesky(const Tensor& a, bool upper = false);
/// Q and R. `mode` is "reduced", "complete", or "r", which leaves Q empty.
std::array<Tensor, 2> qr(const Tensor& a, std::string_view mode = "reduced");

/// The eigenvalues, and unit eigenvectors as columns. Both are complex.
std::array<Tensor, 2> eig(const Tensor& a);
Tensor eigvals(const Tensor& a);
/// The same for a Hermitian matrix, of which the triangle `uplo`, "L" or "U", is read. The values are real and ascend.
std::array<Tensor, 2> eigh(const Tensor& a, std::string_view uplo = "L");
Tensor eigvalsh(const Tensor& a, std::string_view uplo = "L");

/// U, the descending singular values S, and Vh, with `U diag(S) Vh = a`.
std::array<Tensor, 3> svd(const Tensor& a, bool full_matrices = true);
Tensor svdvals(const Tensor& a);

/// The pseudoinverse. Singular values up to `max(atol, rtol * the largest)` count as zero. By default `rtol` is the
/// dtype's epsilon times the longer side, or 0 where `atol` is positive.
Tensor pinv(const Tensor& a, const std::optional<Operand>& atol = {}, const std::optional<Operand>& rtol = {},
            bool hermitian = false);
/// The shortest x that minimises `|a x - b|`, its squared residuals, the rank of `a`, and its singular values. `rcond`
/// is the `rtol` of `pinv`. `driver` says which of the last three are wanted, and the others are empty: the rank for
/// "gelsy", the residuals for "gels", which needs full rank, and all for "gelsd" and "gelss".
std::array<Tensor, 4> lstsq(const Tensor& a, const Tensor& b, std::optional<double> rcond = {},
                            std::string_view driver = {});

/// `ord` is "fro" or "nuc".
Tensor matrix_norm(const Tensor& a, std::string_view ord = "fro", const Dims& dim = {-2, -1}, bool keepdim = false,
                   std::optional<DType> dtype = {});
/// The largest sum of magnitudes in a column (`ord` 1) or a row (infinity), or the largest singular value (2). A
/// negative `ord` takes the smallest.
Tensor matrix_norm(const Tensor& a, double ord, const Dims& dim = {-2, -1}, bool keepdim = false,
                   std::optional<DType> dtype = {});
/// `vector_norm` over one dimension and `matrix_norm` over two. Without `ord`, the root of the sum of squares.
Tensor norm(const Tensor& a, std::optional<double> ord = {}, const Dims& dim = {}, bool keepdim = false,
            std::optional<DType> dtype = {});

}  // namespace treadle::linalg
