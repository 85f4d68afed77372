#pragma once

#include <string_view>

#include "treadle/tensor.hpp"

// Loss functions. `reduction` is "mean", "sum", or "none" for the loss of each element. Any weight may be undefined.

namespace treadle {

/// `input` holds logits as [C], [N, C] or [N, C, ...]. `target` holds a class for each row, or has the shape of
/// `input` and holds probabilities. `weight` has one element for each class; with class targets, the mean divides by
/// the weights of the rows that are not ignored.
Tensor cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight = {}, int64_t ignore_index = -100,
                     std::string_view reduction = "mean", double label_smoothing = 0);
/// As `cross_entropy` with class targets, but `input` holds log-probabilities.
Tensor nll_loss(const Tensor& input, const Tensor& target, const Tensor& weight = {}, int64_t ignore_index = -100,
                std::string_view reduction = "mean");

/// `input` holds probabilities. Logarithms are cut off at -100, so the loss is finite.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight = {},
                            std::string_view reduction = "mean");
/// `pos_weight` scales the term of the positive class.
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, const Tensor& weight = {},
                                        std::string_view reduction = "mean", const Tensor& pos_weight = {});
/// target * (log(target) - input). The reduction "batchmean" divides the sum by the size of dimension 0.
Tensor kl_div(const Tensor& input, const Tensor& target, std::string_view reduction = "mean", bool log_target = false);

Tensor mse_loss(const Tensor& input, const Tensor& target, std::string_view reduction = "mean");
Tensor l1_loss(const Tensor& input, const Tensor& target, std::string_view reduction = "mean");
/// Half the squared error up to `delta`, and linear beyond it.
Tensor huber_loss(const Tensor& input, const Tensor& target, std::string_view reduction = "mean", double delta = 1);
/// `huber_loss` divided by `beta`; the absolute error if that is 0.
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, std::string_view reduction = "mean", double beta = 1);

}  // namespace treadle
