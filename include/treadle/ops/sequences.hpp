#pragma once

#include <optional>
#include <string_view>

#include "treadle/tensor.hpp"

// Ops on batches whose members have several lengths.

namespace treadle {

/// The negative log-likelihood of `targets` under connectionist temporal classification. `log_probs` is
/// [steps, N, classes], and `targets` is [N, longest] or all the sequences end to end. The reduction "mean" first
/// divides each loss by the length of its target. `zero_infinity` makes the loss of an impossible target 0.
///
/// As in PyTorch, the gradient is right for `log_probs` that come from `log_softmax`.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, int64_t blank = 0, std::string_view reduction = "mean",
                bool zero_infinity = false);

/// The "sum", "mean" or "max" of the rows of `weight` that each bag names. The bags are the rows of a matrix `input`,
/// or the parts of a vector that begin at `offsets`. An empty one gives zeros, and `padding_idx` is left out of all.
Tensor embedding_bag(const Tensor& input, const Tensor& weight, const Tensor& offsets = {},
                     std::optional<double> max_norm = {}, double norm_type = 2, bool scale_grad_by_freq = false,
                     std::string_view mode = "mean", bool sparse = false, const Tensor& per_sample_weights = {},
                     bool include_last_offset = false, std::optional<int64_t> padding_idx = {});

/// One matrix product for each group. An operand is a stack of matrices, or one matrix that is cut where `offs` says
/// that the groups end: along the rows of `mat_a`, along the columns of `mat_b`, or if both are matrices along the
/// dimension that they share. What lies beyond the last group gives zeros.
Tensor grouped_mm(const Tensor& mat_a, const Tensor& mat_b, const Tensor& offs = {}, const Tensor& bias = {},
                  std::optional<DType> out_dtype = {});

}  // namespace treadle
