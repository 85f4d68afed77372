#include "tensor/batching.hpp"

#include <algorithm>
#include <vector>

#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "tensor/bytes.hpp"
#include "tensor/derivative.hpp"
#include "tensor/impl.hpp"
#include "tensor/order.hpp"
#include "tensor/primitives.hpp"
#include "tensor/tracing.hpp"

namespace treadle {
namespace {

using engine::Value;

struct OpenLevel {
  Level level;
  Randomness randomness;
};

thread_local std::vector<OpenLevel> open_levels;

int64_t position_of(Level level, const Levels& levels) { return std::ranges::find(levels, level) - levels.begin(); }

Levels without(Levels levels, Level level) {
  levels.erase(position_of(level, levels));
  return levels;
}

Tensor with_dimension_moved(const Tensor& x, int64_t from, int64_t to) {
  Dims order;
  for (int64_t d = 0; d < x.dim(); ++d) {
    if (d != from) order.push_back(d);
  }
  order.insert(to, from);
  return prim::alias(x, permuted(layout_of(x), order));
}

}  // namespace

constinit std::atomic<std::uint32_t> detail::latest_level = 0;

Level open_level(int64_t size, Randomness randomness) {
  forbid_while_tracing("vmap");
  if (size <= 0) fail(ErrorKind::Value, "vmap: there must be at least one example, but there are {}", size);
  open_levels.push_back({{++detail::latest_level, size}, randomness});
  return open_levels.back().level;
}

void close_level() {
  if (open_levels.empty()) fail("vmap: no level is open");
  open_levels.pop_back();
}

bool is_open(Level level) { return std::ranges::count(open_levels, level, &OpenLevel::level) > 0; }

Levels levels_that_draw_apart() {
  Levels levels;
  if (current_era() == 0) return levels;
  for (const auto& [level, randomness] : open_levels) {
    if (randomness == Randomness::Error)
      fail("vmap: called a random operation; pass randomness='same' or 'different' to say what the examples get");
    if (randomness == Randomness::Different) levels.push_back(level);
  }
  return levels;
}

bool is_batched(const Tensor& x) { return current_era() != 0 && impl(x).storage->value()->examples; }

Levels levels_of(const Tensor& x) {
  if (current_era() == 0) return {};
  const Ref<Value> value = impl(x).storage->value();
  return value->examples ? examples_of(*value)->levels : Levels();
}

Levels joined(Levels a, const Levels& b) {
  for (const Level level : b) {
    if (std::ranges::count(a, level) == 0) a.push_back(level);
  }
  std::ranges::sort(a, {}, &Level::id);
  return a;
}

Shape with_sizes_of(const Levels& levels, const Shape& shape) {
  Shape all = shape;
  for (std::size_t i = 0; i < levels.size(); ++i) all.insert(i, levels[i].size);
  return all;
}

Tensor all_examples(const Tensor& x, const Levels& levels) {
  if (levels.empty()) return x;
  const Ref<Value> value = impl(x).storage->value();
  if (!has_elements_of(*value, x)) return all_examples(decoded(x, value), levels);
  const Examples* examples = examples_of(*value);
  Layout layout{with_sizes_of(levels, x.shape()), x.strides(), x.storage_offset()};
  int64_t stride = value->size;
  for (std::size_t i = levels.size(); i-- > 0;) {
    const bool varies = examples && std::ranges::count(examples->levels, levels[i]) > 0;
    layout.strides.insert(0, varies ? std::exchange(stride, stride * levels[i].size) : 0);
  }
  return tensor_over(make_ref<Storage>(examples ? examples->all : value), std::move(layout), x.dtype(), x.device());
}

Tensor as_examples(const Tensor& all, const Levels& levels) {
  if (levels.empty()) return all;
  const Shape shape(all.shape().begin() + levels.size(), all.shape().end());
  if (numel(shape) == 0) return prim::empty(shape, all.dtype(), all.device());
  auto value = make_ref<Value>(native_dtype(all.dtype()), numel(shape), nullptr);
  value->examples = make_ref<Examples>(levels, impl(prim::copy(all)).storage->value());
  return tensor_of(std::move(value), shape, all.dtype(), all.device());
}

Tensor batch_along(const Tensor& x, int64_t dim, Level level) {
  dim = wrap_dim(dim, x.dim());
  const Levels own = levels_of(x);
  if (x.size(dim) != level.size || std::ranges::count(own, level) > 0)
    fail("vmap: dimension {} of {} cannot become the {} examples", dim, x.shape(), level.size);
  const Levels levels = joined(own, {level});
  const Tensor all = with_dimension_moved(all_examples(x, own), std::ssize(own) + dim, position_of(level, levels));
  return Derivative("BatchBackward0", as_examples(all, levels)).wrt(x, [dim, level](const Tensor& g) {
    return stack_examples(g, dim, level);
  });
}

Tensor stack_examples(const Tensor& x, int64_t dim, Level level) {
  dim = wrap_dim(dim, x.dim() + 1);
  const Levels levels = joined(levels_of(x), {level});
  const Levels rest = without(levels, level);
  const Tensor all = with_dimension_moved(all_examples(x, levels), position_of(level, levels), std::ssize(rest) + dim);
  return Derivative("StackExamplesBackward0", as_examples(prim::copy(all), rest)).wrt(x, [dim, level](const Tensor& g) {
    return batch_along(g, dim, level);
  });
}

}  // namespace treadle
