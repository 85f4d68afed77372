// Sequences of several lengths without their padding: the rows of one step after those of another, the longest
// sequence's first. Each op reads the lengths itself, so that a program keeps them as values.

#include <algorithm>
#include <functional>
#include <numeric>

#include "nn/recurrent.hpp"
#include "ops/support.hpp"
#include "treadle/ops/dropout.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle::nn {
namespace {

using Counts = std::vector<int64_t>;

Counts counts_in(const Tensor& vector, std::string_view name) {
  if (vector.dim() != 1 || !is_integral(vector.dtype()))
    fail("`{}` must be a vector of integers, not {} {}", name, vector.dtype(), vector.shape());
  Counts counts(vector.numel());
  vector.read(counts.data(), DType::Int64);
  return counts;
}

Tensor vector_of(const Counts& counts, Device device) {
  return from_host(counts.data(), {std::ssize(counts)}, DType::Int64, device);
}

bool falls(const Counts& counts) { return std::ranges::is_sorted(counts, std::greater()); }

/// How many of `falling` exceed 0, 1, 2 and so on. It turns lengths into batch sizes, and back.
Counts conjugate(const Counts& falling) {
  Counts result(falling.front());
  for (const int64_t count : falling) ++result[count - 1];
  std::partial_sum(result.rbegin(), result.rend(), result.rbegin());
  return result;
}

Counts checked_batch_sizes(const Tensor& batch_sizes, const Tensor& data) {
  const Counts sizes = counts_in(batch_sizes, "batch_sizes");
  const int64_t rows = data.size(0);
  if (sizes.empty() || !falls(sizes) || sizes.back() < 1 || sizes.front() > rows ||
      std::reduce(sizes.begin(), sizes.end()) != rows)
    fail("`batch_sizes` must be positive, never rise, and add up to the {} rows of the data", rows);
  return sizes;
}

/// The step and the sequence of each packed row. `order` names the sequences from the longest to the shortest.
Indices places(const Counts& batch_sizes, const Counts& order, Device device) {
  Counts steps;
  Counts sequences;
  for (int64_t step = 0; step < std::ssize(batch_sizes); ++step) {
    steps.insert(steps.end(), batch_sizes[step], step);
    sequences.insert(sequences.end(), order.begin(), order.begin() + batch_sizes[step]);
  }
  return {vector_of(steps, device), vector_of(sequences, device)};
}

Counts in_order(int64_t count) {
  Counts order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Tensors pack_padded(const Tensor& padded, const Tensor& lengths, bool enforce_sorted) {
  const OpCall call("pack_padded_sequence");
  const int64_t steps = padded.size(0);
  const int64_t count = padded.size(1);
  Counts falling = counts_in(lengths, "lengths");
  if (std::ssize(falling) != count || count == 0 || std::ranges::min(falling) < 1 || std::ranges::max(falling) > steps)
    fail("expected {} `lengths` from 1 to {}, but got {}", count, steps, Shape(falling.begin(), falling.end()));
  if (enforce_sorted && !falls(falling))
    fail("sort `lengths` {}, or pass enforce_sorted=False", Shape(falling.begin(), falling.end()));
  Counts order = in_order(count);
  std::ranges::sort(order, {}, [&](int64_t sequence) { return std::pair(-falling[sequence], sequence); });
  std::ranges::sort(falling, std::greater());
  const Counts batch_sizes = conjugate(falling);
  return {index(padded, places(batch_sizes, order, padded.device())), vector_of(batch_sizes, lengths.device()),
          vector_of(order, padded.device())};
}

Tensors pad_packed(const Tensor& data, const Tensor& batch_sizes, const Scalar& padding_value,
                   std::optional<int64_t> total_length) {
  const OpCall call("pad_packed_sequence");
  const Counts sizes = checked_batch_sizes(batch_sizes, data);
  Shape shape{total_length.value_or(std::ssize(sizes)), sizes.front()};
  if (shape[0] < std::ssize(sizes))
    fail(ErrorKind::Value, "`total_length` is {}, but a sequence has {} steps", shape[0], sizes.size());
  for (int64_t dim = 1; dim < data.dim(); ++dim) shape.push_back(data.size(dim));
  const Tensor padded = full(shape, padding_value, options_like(data));
  index_put_(padded, places(sizes, in_order(sizes.front()), data.device()), data);
  return {padded, vector_of(conjugate(sizes), batch_sizes.device())};
}

/// Splits the rows into blocks [steps, sequences, features], in each of which the same sequences are under way.
Tensors blocks_of(const Tensor& data, const Counts& batch_sizes) {
  Shape widths;
  Shape rows;
  for (const int64_t size : batch_sizes) {
    if (widths.empty() || widths.back() != size) {
      widths.push_back(size);
      rows.push_back(0);
    }
    rows.back() += size;
  }
  Tensors blocks = split_with_sizes(data, rows);
  for (std::size_t i = 0; i < blocks.size(); ++i) blocks[i] = unflatten(blocks[i], 0, {rows[i] / widths[i], widths[i]});
  return blocks;
}

Tensors reversed_in_time(Tensors blocks) {
  std::ranges::reverse(blocks);
  for (Tensor& block : blocks) block = flip(block, {0});
  return blocks;
}

/// One layer in one direction. The sequences that are not in a block keep their `state`, which is [1, count, width].
Tensor run_cell(std::string_view mode, Tensors blocks, int64_t count, Tensors& state, const Tensors& weights,
                bool reverse) {
  if (reverse) blocks = reversed_in_time(std::move(blocks));
  for (Tensor& block : blocks) {
    const int64_t active = block.size(1);
    Tensors before;
    for (const Tensor& part : state) before.push_back(narrow(part, 1, 0, active));
    const Tensors results = recurrent(mode, block, before, weights, 1, false, false, 0);
    block = results[0];
    for (std::size_t i = 1; i < results.size(); ++i) {
      if (state.size() < i) state.push_back(zeros({1, count, results[i].size(2)}, options_like(results[i])));
      state[i - 1] = cat({results[i], narrow(state[i - 1], 1, active, count - active)}, 1);
    }
  }
  if (reverse) blocks = reversed_in_time(std::move(blocks));
  for (Tensor& block : blocks) block = flatten(block, 0, 1);
  return cat(blocks);
}

Tensors recurrent_packed(std::string_view mode, const Tensor& data, const Tensor& batch_sizes, const Tensors& state,
                         const Tensors& weights, int64_t num_layers, bool bidirectional, double dropout_p) {
  const OpCall call("recurrent");
  if (data.dim() != 2) fail("packed data must be [rows, features], not {}", data.shape());
  const Counts sizes = checked_batch_sizes(batch_sizes, data);
  const auto each = static_cast<int64_t>(weights_per_cell(weights, num_layers, bidirectional));
  const int64_t directions = bidirectional ? 2 : 1;
  for (const Tensor& part : state) {
    if (part.dim() != 3 || part.size(0) != num_layers * directions || part.size(1) != sizes.front())
      fail("the state must be [{}, {}, features], not {}", num_layers * directions, sizes.front(), part.shape());
  }

  Tensor rows = data;
  std::vector<Tensors> finals;
  for (int64_t layer = 0; layer < num_layers; ++layer) {
    const Tensors blocks = blocks_of(layer > 0 ? dropout(rows, dropout_p) : rows, sizes);
    Tensors outputs;
    for (int64_t cell = layer * directions; cell < (layer + 1) * directions; ++cell) {
      Tensors own;
      for (const Tensor& part : state) own.push_back(narrow(part, 0, cell, 1));
      const Tensors own_weights(weights.begin() + cell * each, weights.begin() + (cell + 1) * each);
      outputs.push_back(run_cell(mode, blocks, sizes.front(), own, own_weights, cell % directions == 1));
      finals.resize(own.size());
      for (std::size_t i = 0; i < own.size(); ++i) finals[i].push_back(own[i]);
    }
    rows = cat(outputs, 1);
  }
  Tensors results{rows};
  for (const Tensors& parts : finals) results.push_back(cat(parts));
  return results;
}

const table::Rows kRows{
    table::op<pack_padded>("(padded, lengths, enforce_sorted)", kPrivate,
                           "The packed rows of [steps, sequences, ...], their batch sizes, and the sequences' order."),
    table::op<pad_packed>("(data, batch_sizes, padding_value, total_length=None)", kPrivate,
                          "Packed rows as [steps, sequences, ...], and the length of each sequence."),
    table::op<recurrent_packed>(
        "(mode, data, batch_sizes, state, weights, num_layers, bidirectional, dropout_p)", kPrivate,
        "The packed output of a stack of recurrent layers, and each sequence's state after its own last step."),
};

}  // namespace
}  // namespace treadle::nn
