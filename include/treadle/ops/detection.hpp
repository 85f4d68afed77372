#pragma once

#include "treadle/tensor.hpp"

// The operators that torchvision compiles, for object detection. A box is (x1, y1, x2, y2). Those that take boxes read
// them on the host, so they run pending work.

namespace treadle {

/// Non-maximum suppression: the positions of the boxes [n, 4], by falling score, whose intersection over union with
/// every kept box of a higher score is at most `iou_threshold`.
Tensor nms(const Tensor& dets, const Tensor& scores, double iou_threshold);

// These divide each region of `input` [N, C, H, W] into bins, and give [K, C, pooled_height, pooled_width]. `rois` is
// [K, 5]: the number of an image, and a box that `spatial_scale` turns into pixels. It gets no gradient.

/// The mean of `sampling_ratio`² bilinear samples in each bin, or without a positive ratio, of one for each pixel.
Tensor roi_align(const Tensor& input, const Tensor& rois, double spatial_scale, int64_t pooled_height,
                 int64_t pooled_width, int64_t sampling_ratio, bool aligned);
/// The largest pixel of each bin.
Tensor roi_pool(const Tensor& input, const Tensor& rois, double spatial_scale, int64_t pooled_height,
                int64_t pooled_width);

// Position-sensitive: each bin has channels of its own, so the result has C / (pooled_height * pooled_width).

Tensor ps_roi_align(const Tensor& input, const Tensor& rois, double spatial_scale, int64_t pooled_height,
                    int64_t pooled_width, int64_t sampling_ratio);
/// The mean of the pixels of each bin.
Tensor ps_roi_pool(const Tensor& input, const Tensor& rois, double spatial_scale, int64_t pooled_height,
                   int64_t pooled_width);

/// A convolution whose taps are moved by `offset` [N, 2 * G * taps, H', W'], in pairs of y and x for each of G groups
/// of channels, and scaled by `mask` [N, G * taps, H', W']. `mask` and `bias` may be undefined.
Tensor deform_conv2d(const Tensor& input, const Tensor& weight, const Tensor& offset, const Tensor& mask,
                     const Tensor& bias, const Dims& stride, const Dims& padding, const Dims& dilation);

}  // namespace treadle
