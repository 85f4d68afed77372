#pragma once

#include <span>

#include "engine/engine.hpp"
#include "treadle/tensor.hpp"

// `vmap`. Within it, a *batched* value stands for one array for each example. A tensor's layout is that of one example,
// so views, writes, ops and their derivatives do not know of it: only a primitive does, when it is recorded.

namespace treadle {

/// One call of `vmap`. A later one has a greater id.
struct Level {
  std::uint32_t id = 0;
  int64_t size = 0;

  bool operator==(const Level&) const = default;
};
/// In the order of their ids.
using Levels = SmallVector<Level, 2>;

/// What a batched value holds in place of elements.
struct Examples final : Counted {
  Examples(Levels levels, Ref<engine::Value> all) : levels(std::move(levels)), all(std::move(all)) {}

  Levels levels;
  /// [the levels' sizes..., the elements of one example]
  Ref<engine::Value> all;
};

inline const Examples* examples_of(const engine::Value& value) {
  return static_cast<const Examples*>(value.examples.get());
}

/// What a random op does within a level.
enum class Randomness : std::uint8_t { Error, Same, Different };

/// Begins a level on this thread. They end in the reverse order.
Level open_level(int64_t size, Randomness randomness);
void close_level();
bool is_open(Level level);
/// The open levels whose examples each get random numbers of their own. Fails if one allows none.
Levels levels_that_draw_apart();

bool is_batched(const Tensor& x);
Levels levels_of(const Tensor& x);
Levels joined(Levels a, const Levels& b);
Shape with_sizes_of(const Levels& levels, const Shape& shape);

/// A plain tensor, outside the graph, with a leading dimension for each of `levels`, which include those of `x`.
Tensor all_examples(const Tensor& x, const Levels& levels);
/// The reverse.
Tensor as_examples(const Tensor& all, const Levels& levels);

/// The way into a level: the slices of `x` along `dim` become its examples. Both of these are differentiable.
Tensor batch_along(const Tensor& x, int64_t dim, Level level);
/// The way out: the examples become the slices along a new dimension `dim`.
Tensor stack_examples(const Tensor& x, int64_t dim, Level level);

/// `engine::record`, where some sources may be batched.
void record_examples(Device device, ir::Prim prim, std::span<const engine::Source> sources,
                     std::span<const engine::ResultType> types, const ir::Attributes& attributes,
                     Ref<engine::Value>* results);

}  // namespace treadle
