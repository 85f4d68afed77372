// Linear layers, attention and recurrent layers.

#include <cmath>
#include <limits>

#include "onnx/rule.hpp"
#include "treadle/ops/quantized.hpp"

namespace treadle::onnx {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// `weight` is a matrix.
Value linear(const Value& x, const Value& weight, const Value& bias) {
  const Value product = node("MatMul", {x, permute(weight, {1, 0})});
  return bias ? product + bias : product;
}

Results linear_layer(const Call& c) {
  const Value& weight = c["weight"].value();
  const Value& bias = c["bias"].value();
  if (weight.rank() != 2) c.refuse("with a weight that is no matrix");
  if (c.input().rank() != 2 || is_integral(c.dtype)) return linear(c.input(), weight, bias);
  return node("Gemm", {c.input(), weight, bias}, {{"transB", 1}});
}

/// The weights are written out as floats.
Results quantized_layer(const Call& c) {
  const Value& codes = c["codes"].value();
  if (!codes.constant() || codes.rank() != 2) c.refuse("unless `codes` is a constant matrix");
  const Tensor weight = dequantize_weight(*codes.constant(), c["bits"].integer(), c.dtype);
  return linear(c.input(), c.graph.constant(weight), c["bias"].as(c.dtype));
}

/// The weights of the keys. `mask` is added to the scores, and a query that sees no key gives each 0.
Value attention_weights(const Value& query, const Value& key, int64_t key_rank, const Value& scale, const Value& mask) {
  const Value scores = node("MatMul", {query * scale, transpose(key, key_rank, -1, -2)});
  if (!mask) return node("Softmax", {scores}, {{"axis", -1}});
  const Value sees_none = node("IsInf", {cast(reduce("Max", mask, {-1}, true), DType::Float32)});
  return fill_where(sees_none, 0, node("Softmax", {scores + mask}, {{"axis", -1}}));
}

Value default_scale(const Value& features, DType dtype) {
  return cast(node("Reciprocal", {node("Sqrt", {cast(features, DType::Float64)})}), dtype);
}

/// A term for the scores, from a mask of floats or of bools that are `seen` where a key counts.
Value additive(const Value& mask, bool seen, DType dtype) {
  if (!mask || mask.dtype != DType::Bool) return cast(mask, dtype);
  const Value zero = mask.graph->constant(0, dtype);
  const Value hidden = mask.graph->constant(kHidden, dtype);
  return seen ? where(mask, zero, hidden) : where(mask, hidden, zero);
}

Value sum_of(const Value& a, const Value& b) { return a && b ? a + b : (a ? a : b); }

Results attention(const Call& c) {
  if (c["dropout_p"].real() != 0) c.refuse("with dropout; call eval() first");
  const Value& query = c["query"].value();
  const auto for_each_head = [&](const Value& x) {
    if (!c["enable_gqa"].flag()) return x;
    return take(x, -3, iota(size(query, -3)) / (size(query, -3) / size(x, -3)));
  };
  const Value& key = c["key"].value();
  Value mask = additive(c["attn_mask"].value(), true, c.dtype);
  if (c["is_causal"].flag()) {
    const Value is_earlier = compare(iota(size(key, -2)), "<=", unsqueeze(iota(size(query, -2)), 1));
    mask = sum_of(mask, additive(is_earlier, true, c.dtype));
  }
  const Value scale = c["scale"] ? c["scale"].as(c.dtype) : default_scale(size(query, -1), c.dtype);
  const Value weights = attention_weights(query, for_each_head(key), key.rank(), scale, mask);
  return node("MatMul", {weights, for_each_head(c["value"].value())});
}

Results multi_head_attention(const Call& c) {
  if (c["dropout_p"].real() != 0) c.refuse("with dropout; call eval() first");
  c.ignore({"is_causal"});  // which only describes the mask
  const bool has_batch = c.input().rank() == 3;
  const bool is_batch_first = c["batch_first"].flag() || !has_batch;
  const int64_t heads = c["num_heads"].integer();
  const int64_t features = c["out_weight"].value().shape[1];
  const Values& matrices = c["in_weights"].values;
  const auto third = [&](const Value& whole, int i) {
    return whole ? slice(whole, 0, i * features, (i + 1) * features) : whole;
  };
  // Each as [batch, heads, length, features of a head].
  Values projected;
  for (int i = 0; i < 3; ++i) {
    const Value x = linear(has_batch ? c[i].value() : unsqueeze(c[i].value(), 0),
                           matrices.size() == 1 ? third(matrices[0], i) : matrices[i], third(c["in_bias"].value(), i));
    projected.push_back(
        permute(node("Reshape", {x, Shape{0, 0, heads, -1}}), is_batch_first ? Shape{0, 2, 1, 3} : Shape{1, 2, 0, 3}));
  }

  const Value& given = c["attn_mask"].value();
  Value mask = additive(given, false, c.dtype);
  if (given.rank() == 3) mask = reshape(mask, vector({-1, heads, sizes(given, 1, 3)}));
  if (const Value& padding = c["key_padding_mask"].value())
    mask = sum_of(mask, reshape(additive(padding, false, c.dtype), vector({-1, 1, 1, size(padding, -1)})));
  const Value scale =
      c.graph.constant(1 / std::sqrt(static_cast<double>(features) / static_cast<double>(heads)), c.dtype);
  const Value weights = attention_weights(projected[0], projected[1], 4, scale, mask);
  const Value mixed =
      permute(node("MatMul", {weights, projected[2]}), is_batch_first ? Shape{0, 2, 1, 3} : Shape{2, 0, 1, 3});
  Values results{linear(node("Reshape", {mixed, Shape{0, 0, -1}}), c["out_weight"].value(), c["out_bias"].value())};
  const bool averages = c["average_attn_weights"].flag();
  if (c["need_weights"].flag()) results.push_back(averages ? reduce("Mean", weights, {1}, false) : weights);
  for (Value& result : results) result = has_batch ? result : squeeze(result, 0);
  return results;
}

/// A stack of recurrent layers, or one cell.
class Recurrence {
 public:
  explicit Recurrence(const Call& call)
      : call_(call),
        mode_(call["mode"].text()),
        weights_(call["weights"].values),
        layers_(call["num_layers"] ? call["num_layers"].integer() : 1),
        directions_(call["bidirectional"].flag() ? 2 : 1),
        each_(std::ssize(weights_) / (layers_ * directions_)),
        hidden_(weights_[1].shape[1]) {
    if (each_ % 2 == 1) call.refuse("with a projection");
    if (call["dropout_p"] && call["dropout_p"].real() != 0 && layers_ > 1)
      call.refuse("with dropout; call eval() first");
  }

  /// From [time, batch, features] and states of [cells, batch, hidden], or none: the output and the final states.
  Values run(Value sequence, const Values& state) const {
    std::vector<Values> finals(mode_ == "LSTM" ? 2 : 1);
    for (int64_t layer = 0; layer < layers_; ++layer) {
      const Value bias = each_ == 4 ? concatenate({stacked(layer, 2), stacked(layer, 3)}, 1) : Value();
      Values inputs{sequence, stacked(layer, 0), stacked(layer, 1), bias, Value()};
      for (const Value& whole : state)
        inputs.push_back(slice(whole, 0, layer * directions_, (layer + 1) * directions_));
      const Values results = call_.graph.add_node(mode_.starts_with("RNN") ? "RNN" : mode_, inputs, attributes(),
                                                  std::vector(finals.size() + 1, call_.dtype));
      sequence = node("Reshape", {permute(results[0], {0, 2, 1, 3}), Shape{0, 0, -1}});
      for (std::size_t i = 0; i < finals.size(); ++i) finals[i].push_back(results[i + 1]);
    }
    Values results{sequence};
    for (const Values& parts : finals) results.push_back(concatenate(parts, 0));
    return results;
  }

 private:
  /// One weight of a layer, for all directions, with the gates in ONNX's order.
  Value stacked(int64_t layer, int64_t which) const {
    Shape rows;
    for (const int64_t gate : mode_ == "LSTM" ? Shape{0, 3, 1, 2} : (mode_ == "GRU" ? Shape{1, 0, 2} : Shape{0})) {
      for (int64_t row = 0; row < hidden_; ++row) rows.push_back(gate * hidden_ + row);
    }
    Values parts;
    for (int64_t cell = layer * directions_; cell < (layer + 1) * directions_; ++cell)
      parts.push_back(unsqueeze(take(weights_[cell * each_ + which], 0, rows), 0));
    return concatenate(parts, 0);
  }

  Attributes attributes() const {
    Attributes all{{"hidden_size", hidden_}, {"direction", directions_ == 2 ? "bidirectional" : "forward"}};
    if (mode_ == "GRU") all.push_back({"linear_before_reset", 1});
    if (mode_ == "RNN_RELU") all.push_back({"activations", std::vector<std::string>(directions_, "Relu")});
    return all;
  }

  const Call& call_;
  std::string mode_;
  Values weights_;
  int64_t layers_;
  int64_t directions_;
  /// The weights of one cell.
  int64_t each_;
  int64_t hidden_;
};

Results recurrent(const Call& c) {
  const Value& input = c["input"].value();
  const bool has_batch = input.rank() == 3;
  const bool is_transposed = c["batch_first"].flag() && has_batch;
  Values state = c["state"].values;
  for (Value& part : state) part = has_batch ? part : unsqueeze(part, 1);
  const Value sequence = is_transposed ? permute(input, {1, 0, 2}) : (has_batch ? input : unsqueeze(input, 1));
  Values results = Recurrence(c).run(sequence, state);
  if (is_transposed) results[0] = permute(results[0], {1, 0, 2});
  for (Value& result : results) result = has_batch ? result : squeeze(result, 1);
  return results;
}

Results recurrent_cell(const Call& c) {
  const Value& input = c["input"].value();
  const Shape added = input.rank() == 2 ? Shape{0} : Shape{0, 1};
  Values state = c["state"].values;
  for (Value& part : state) part = node("Unsqueeze", {part, added});
  Values results = Recurrence(c).run(node("Unsqueeze", {input, added}), state);
  results.erase(results.begin());
  for (Value& result : results) result = node("Squeeze", {result, added});
  return results;
}

const Rules kRules{
    {"linear", linear_layer},
    {"quantized_linear", quantized_layer},
    {"scaled_dot_product_attention", attention},
    {"multi_head_attention", multi_head_attention},
    {"recurrent", recurrent},
    {"recurrent_cell", recurrent_cell},
};

}  // namespace
}  // namespace treadle::onnx
