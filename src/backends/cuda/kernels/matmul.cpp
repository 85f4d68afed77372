// Matrix products: cuBLASLt, or a plain kernel for integers and for products that take no longer than a launch.

#include "backends/cuda/kernels/kernel.hpp"

namespace treadle::cuda {
namespace {

constexpr int64_t kMostDirectMultiplies = 1 << 18;
constexpr int64_t kLongestDirectSum = 128;

void declare_matrices(Kernel& kernel, const std::string& name, const Array& matrices) {
  Layout batch = matrices.layout;
  const std::size_t rank = batch.shape.size();
  int64_t span = 0;
  for (std::size_t dim = 0; dim < rank; ++dim) span += batch.shape[dim] * batch.strides[dim];
  kernel.reach(span).array(name, matrices);
  kernel.size(name + "_down", batch.strides[rank - 2]).size(name + "_across", batch.strides[rank - 1]);
  batch.shape.resize(rank - 2);
  batch.strides.resize(rank - 2);
  kernel.offsets(name + "_offset", batch);
}

void multiply_directly(Lowering& lowering, const Array& product, const Array& a, const Array& b) {
  Kernel kernel(lowering, "matmul");
  kernel.alias("T", type_name(product.dtype)).alias("Wide", accumulator_name(product.dtype));
  declare_matrices(kernel, "a", a);
  declare_matrices(kernel, "b", b);
  kernel.array("product", product).plane("product", product).size("depth", a.layout.shape.back());
  kernel.for_each(product.count(), R"(
  Index matrix = i;
  const Index column = peel(matrix, product_w);
  const Index row = peel(matrix, product_h);
  const T* const left = a + a_offset(matrix) + row * a_down;
  const T* const right = b + b_offset(matrix) + column * b_across;
  Wide total = 0;
#pragma unroll 8
  for (Index k = 0; k < depth; ++k) total = add(total, multiply(Wide(left[k * a_across]), Wide(right[k * b_down])));
  product[i] = T(total);)");
}

}  // namespace

void lower_matmul(Lowering& lowering, ir::NodeId id) {
  const Array a = lowering.operand(id, 0);
  const Array b = lowering.operand(id, 1);
  const Array product = lowering.result(id);
  const int64_t depth = a.layout.shape.back();
  const bool is_small = depth <= kLongestDirectSum && product.count() * depth <= kMostDirectMultiplies;
  const bool allow_tf32 = lowering.graph[id].attributes[0] != 0;
  if (!is_small && is_floating(product.dtype)) {
    if (call_cublaslt(lowering, product, a, b, allow_tf32)) return;
    ++lowering.library_fallbacks;
  }
  multiply_directly(lowering, product, a, b);
}

}  // namespace treadle::cuda
