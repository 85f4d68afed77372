// The mathematics of the recurrent layers. A cell is "RNN_TANH", "RNN_RELU", "GRU" or "LSTM". Its state is the hidden
// tensor, and for an LSTM the memory after it; no tensors stand for zeros.

#include "nn/recurrent.hpp"

#include "composites/composite.hpp"
#include "ops/autocast.hpp"
#include "ops/support.hpp"
#include "treadle/ops/dropout.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/matmul.hpp"

namespace treadle {
namespace {

enum class Kind : std::uint8_t { Tanh, Relu, Gru, Lstm };

Kind parse_kind(std::string_view mode) {
  if (mode == "RNN_TANH") return Kind::Tanh;
  if (mode == "RNN_RELU") return Kind::Relu;
  if (mode == "GRU") return Kind::Gru;
  if (mode != "LSTM") fail(ErrorKind::Value, "there is no recurrent cell '{}'", mode);
  return Kind::Lstm;
}

/// One layer in one direction.
class Cell {
 public:
  /// `weights` are those of the input and of the hidden state, then both biases or none, then any projection.
  Cell(Kind kind, std::span<const Tensor> weights) : kind_(kind) {
    if (weights.size() < 2 || weights.size() > 5) fail("a cell has 2 to 5 weights, not {}", weights.size());
    const int64_t gates = kind == Kind::Lstm ? 4 : (kind == Kind::Gru ? 3 : 1);
    if (weights[0].size(0) != weights[1].size(0) || weights[0].size(0) % gates != 0)
      fail("the weights {} and {} do not hold {} gates", weights[0].shape(), weights[1].shape(), gates);
    input_weight_ = autocast_lower(weights[0]);
    hidden_weight_ = autocast_lower(weights[1]);
    if (weights.size() >= 4) {
      // Only a GRU keeps the biases apart, since its reset gate scales the hidden one.
      input_bias_ = kind == Kind::Gru ? weights[2] : weights[2] + weights[3];
      if (kind == Kind::Gru) hidden_bias_ = weights[3];
    }
    if (weights.size() % 2 == 1) projection_ = autocast_lower(weights.back());
  }

  /// `state` once its shapes are checked, or zeros if it is empty. `leading` are the sizes before the features.
  Tensors initial_state(const Tensors& state, const Shape& leading, const Tensor& input) const {
    const std::size_t count = kind_ == Kind::Lstm ? 2 : 1;
    if (!state.empty() && state.size() != count) fail("the state must be {} tensors, not {}", count, state.size());
    Tensors checked;
    for (std::size_t i = 0; i < count; ++i) {
      Shape shape = leading;
      shape.push_back(i == 0 ? hidden_weight_.size(1) : hidden_weight_.size(0) / 4);
      if (!state.empty() && state[i].shape() != shape) {
        fail("the {} state must be {} for `input` {}, not {}", i == 0 ? "hidden" : "cell", shape, input.shape(),
             state[i].shape());
      }
      checked.push_back(state.empty() ? zeros(shape, options_like(input)) : state[i]);
    }
    return checked;
  }

  /// The input's share of the gates, for any number of steps at once.
  Tensor project(const Tensor& input) const {
    if (input.size(-1) != input_weight_.size(1)) {
      fail("`input` must have {} features, not {}", input_weight_.size(1), input.size(-1));
    }
    return linear(input, input_weight_, input_bias_);
  }

  Tensors step(const Tensor& projected, const Tensors& state) const {
    const Tensor recurrent = linear(state[0], hidden_weight_, hidden_bias_);
    switch (kind_) {
      case Kind::Tanh: return {tanh(projected + recurrent)};
      case Kind::Relu: return {relu(projected + recurrent)};
      case Kind::Gru: return {gru_step(chunk(projected, 3, -1), chunk(recurrent, 3, -1), state[0])};
      default: break;
    }
    Tensors next = composite::lstm_step(projected + recurrent, state[1]);
    if (projection_.defined()) next[0] = linear(next[0], projection_);
    return next;
  }

  /// The hidden state after each step of `sequence` [time, ...]. `state` ends as that after the last step taken.
  Tensor run(const Tensor& sequence, Tensors& state, bool reverse) const {
    const Tensor projected = project(sequence);
    if (kind_ == Kind::Lstm && !projection_.defined() && hidden_weight_.size(0) == 4 * hidden_weight_.size(1)) {
      const Tensors results =
          composite::apply(composite::kLstm, {{projected, contiguous(hidden_weight_), stack(state)}, {reverse}});
      state = {select(results[0], 0, reverse ? 0 : -1), results[1]};
      return results[0];
    }
    Tensors steps = unbind(projected);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      Tensor& slot = steps[reverse ? steps.size() - 1 - i : i];
      state = step(slot, state);
      slot = state[0];
    }
    return stack(steps);
  }

 private:
  static Tensor gru_step(const Tensors& from_input, const Tensors& from_hidden, const Tensor& hidden) {
    const Tensor reset = sigmoid(from_input[0] + from_hidden[0]);
    const Tensor keep = sigmoid(from_input[1] + from_hidden[1]);
    const Tensor candidate = tanh(from_input[2] + reset * from_hidden[2]);
    return candidate + keep * (hidden - candidate);
  }

  Kind kind_;
  Tensor input_weight_;
  Tensor hidden_weight_;
  Tensor input_bias_;
  Tensor hidden_bias_;
  Tensor projection_;
};

Tensors recurrent_cell(std::string_view mode, const Tensor& input, const Tensors& state, const Tensors& weights) {
  const OpCall call("recurrent_cell");
  if (input.dim() != 1 && input.dim() != 2) {
    fail(ErrorKind::Value, "`input` must be [batch, features] or [features], not {}", input.shape());
  }
  const Cell cell(parse_kind(mode), weights);
  const Shape batch(input.shape().begin(), input.shape().end() - 1);
  return cell.step(cell.project(input), cell.initial_state(state, batch, input));
}

}  // namespace

std::size_t nn::weights_per_cell(const Tensors& weights, int64_t num_layers, bool bidirectional) {
  const int64_t directions = bidirectional ? 2 : 1;
  if (num_layers <= 0 || num_layers > std::ssize(weights) || weights.size() % (num_layers * directions) != 0) {
    fail("cannot share {} weights among {} layers of {} directions", weights.size(), num_layers, directions);
  }
  return weights.size() / (num_layers * directions);
}

Tensors nn::recurrent(std::string_view mode, const Tensor& input, const Tensors& state, const Tensors& weights,
                      int64_t num_layers, bool bidirectional, bool batch_first, double dropout_p) {
  const OpCall call("recurrent");
  if (input.dim() != 2 && input.dim() != 3) {
    fail(ErrorKind::Value, "`input` must have 3 dimensions, or 2 without a batch, but is {}", input.shape());
  }
  const int64_t directions = bidirectional ? 2 : 1;
  const std::size_t each = weights_per_cell(weights, num_layers, bidirectional);
  const int64_t count = num_layers * directions;
  std::vector<Cell> cells;
  cells.reserve(count);
  for (int64_t i = 0; i < count; ++i) cells.emplace_back(parse_kind(mode), std::span(weights).subspan(i * each, each));
  if (autocast_lower(input).dtype() != autocast_lower(weights[0]).dtype()) {
    fail(ErrorKind::Value, "`input` is {} but the weights are {}", input.dtype(), weights[0].dtype());
  }

  const bool transposed = batch_first && input.dim() == 3;
  Tensor sequence = transposed ? transpose(input, 0, 1) : input;
  if (sequence.size(0) == 0) fail("`input` {} has no time steps", input.shape());
  const bool is_batched = input.dim() == 3;
  const Shape leading = is_batched ? Shape{count, sequence.size(1)} : Shape{count};
  if (!is_batched) sequence = unsqueeze(sequence, 1);
  // For each tensor of the state, its slice for each cell.
  std::vector<Tensors> parts;
  for (const Tensor& whole : cells[0].initial_state(state, leading, input)) {
    parts.push_back(unbind(is_batched ? whole : unsqueeze(whole, 1)));
  }

  for (int64_t layer = 0; layer < num_layers; ++layer) {
    if (layer > 0) sequence = dropout(sequence, dropout_p);
    Tensors outputs;
    for (int64_t i = layer * directions; i < (layer + 1) * directions; ++i) {
      Tensors own;
      for (const Tensors& part : parts) own.push_back(part[i]);
      outputs.push_back(cells[i].run(sequence, own, /*reverse=*/i % directions == 1));
      for (std::size_t k = 0; k < parts.size(); ++k) parts[k][i] = own[k];
    }
    sequence = bidirectional ? cat(outputs, -1) : outputs[0];
  }
  Tensors results{transposed ? transpose(sequence, 0, 1) : sequence};
  for (const Tensors& part : parts) results.push_back(stack(part));
  for (Tensor& result : results) result = is_batched ? result : squeeze(result, 1);
  return results;
}

namespace {

const table::Rows kRows{
    table::op<recurrent_cell>("(mode, input, state, weights)", kPrivate,
                              "The state of a recurrent cell after one step."),
    table::op<nn::recurrent>("(mode, input, state, weights, num_layers, bidirectional, batch_first, dropout_p)",
                             kPrivate, "The output and the final state of a stack of recurrent layers."),
};

}  // namespace
}  // namespace treadle
