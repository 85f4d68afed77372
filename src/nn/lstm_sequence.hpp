#pragma once

#include "treadle/tensor.hpp"

namespace treadle::nn {

/// One direction of one LSTM layer without a projection: the hidden state after each step, and the last memory.
/// `projected` [time, batch, 4 * size] is the input's share of the gates, and `weight` that of the hidden state.
using LstmSequence = Tensors(const Tensor& projected, const Tensor& weight, const Tensor& hidden, const Tensor& memory,
                             bool reverse);

/// The same as `stepwise`, as one primitive in each direction, for float32 on the CPU. A small step costs less to run
/// than to record.
Tensors fused_lstm(const Tensor& projected, const Tensor& weight, const Tensor& hidden, const Tensor& memory,
                   bool reverse, LstmSequence* stepwise);

}  // namespace treadle::nn
