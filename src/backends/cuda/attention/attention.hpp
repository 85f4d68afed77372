#pragma once

#include <span>

#include "backends/cuda/lowering.hpp"
#include "engine/value.hpp"

// Attention over [batch, heads, rows, columns]. A few queries, as in decoding, go to a generated kernel, whose lengths
// are arguments. Many go to cuDNN's fused kernels. In between, the decomposition is as quick.

namespace treadle::cuda {

/// For `Attention` and `AttentionGrad`. Large work that it declines counts as a library's fallback.
bool supports_attention(Gpu& gpu, ir::Prim prim, std::span<const engine::Source> operands,
                        const ir::Attributes& attributes);
void lower_attention(Lowering& lowering, ir::NodeId id);

inline constexpr int64_t kMostStreamedQueries = 8;
inline constexpr int64_t kMostStreamedColumns = 256;
void lower_streaming_attention(Lowering& lowering, ir::NodeId id);

/// Of a dense result of `shape`, whose rows lie before its heads in memory if the attributes say so.
Layout result_layout(Shape shape, const ir::Attributes& attributes);
/// `mask`, with four dimensions, and a stride of 0 wherever its size is 1.
Layout broadcast_mask(Layout mask);

}  // namespace treadle::cuda
