#pragma once

#include "backends/cpu/dense/axis.hpp"
#include "backends/cpu/dense/bilinear.hpp"

namespace treadle::cpu {

/// The sizes of a convolution, which its two gradients share.
struct Convolution {
  /// `node` is a Conv, a ConvInputGrad or a ConvWeightGrad.
  static Convolution of(const ir::Node& node);

  int64_t input_plane() const { return rows.input * columns.input; }
  int64_t output_plane() const { return rows.output * columns.output; }
  /// The weights of one output channel.
  int64_t filter_size() const { return inputs * rows.taps * columns.taps; }
  int64_t weight_count() const { return groups * outputs * filter_size(); }
  double multiplications() const { return 1.0 * batch * output_plane() * weight_count(); }
  /// With strides of 1: the convolution that gives the input's gradient.
  Convolution reversed() const { return {batch, groups, outputs, inputs, rows.reversed(), columns.reversed()}; }

  int64_t batch = 1;
  int64_t groups = 1;
  /// The channels of one group.
  int64_t inputs = 1;
  int64_t outputs = 1;
  Axis rows;
  Axis columns;
  /// Whether the input's channels are last in memory, and the output's. Only for a Conv that `suits_nhwc`.
  bool reads_nhwc = false;
  bool writes_nhwc = false;
};

/// Any convolution of float32 or float64, image by image in NCHW.
BilinearPtr make_direct_convolution(ir::Prim prim, DType dtype, const Convolution& convolution);

/// Float32 convolutions of 3x3 taps and many channels.
bool suits_winograd(const Convolution& convolution);
BilinearPtr make_winograd_convolution(ir::Prim prim, const Convolution& convolution);

/// Float32 convolutions with one filter for each of many channels.
bool suits_depthwise(const Convolution& convolution);
BilinearPtr make_depthwise_convolution(ir::Prim prim, const Convolution& convolution);

/// A float32 Conv that can take either layout on either side, and gives the same bits in all four cases.
bool suits_nhwc(const Convolution& convolution);
BilinearPtr make_nhwc_convolution(const Convolution& convolution);

}  // namespace treadle::cpu
