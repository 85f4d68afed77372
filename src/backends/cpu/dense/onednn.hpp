#pragma once

#include "backends/cpu/dense/convolution.hpp"

// Kernels from oneDNN. Each function returns null where the library has no fast kernel for the case.

namespace treadle::cpu {

/// Whether the processor has instructions for products of bfloat16.
bool multiplies_bfloat16();

/// `a` and `b` are single matrices, of float32 or bfloat16.
BilinearPtr make_onednn_matmul(DType dtype, const Layout& a, const Layout& b);
/// Of float32.
BilinearPtr make_onednn_convolution(ir::Prim prim, const Convolution& convolution);

}  // namespace treadle::cpu
