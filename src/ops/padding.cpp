#include "ops/support.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle {
namespace {

/// What to add at the two ends of one dimension; a negative amount crops.
struct Margins {
  int64_t dim;
  int64_t before;
  int64_t after;

  int64_t added_before() const { return std::max<int64_t>(before, 0); }
  int64_t added_after() const { return std::max<int64_t>(after, 0); }
  int64_t cropped_before() const { return std::max<int64_t>(-before, 0); }
  int64_t cropped_after() const { return std::max<int64_t>(-after, 0); }

  Tensor crop(const Tensor& x) const {
    if (before >= 0 && after >= 0) return x;
    const int64_t size = x.shape()[dim];
    const int64_t kept = size - cropped_before() - cropped_after();
    if (kept < 0) fail("padding of ({}, {}) crops more than the {} elements of dimension {}", before, after, size, dim);
    return narrow(x, dim, cropped_before(), kept);
  }
};

using AllMargins = SmallVector<Margins, 3>;

AllMargins parse_margins(const Tensor& x, const Dims& pad) {
  constexpr int64_t kLargest = int64_t{1} << 60;
  if (pad.size() % 2 != 0 || std::ssize(pad) > 2 * x.dim()) {
    fail("`pad` must hold two amounts for each of at most {} dimensions, not {}", x.dim(), pad);
  }
  for (const int64_t amount : pad) {
    if (amount < -kLargest || amount > kLargest) fail("padding of {} is too large", amount);
  }
  AllMargins margins;
  for (int64_t i = 0; i < std::ssize(pad) / 2; ++i) margins.push_back({x.dim() - 1 - i, pad[2 * i], pad[2 * i + 1]});
  return margins;
}

Tensor pad_constant(const Tensor& input, const Dims& amounts, const Scalar& value) {
  const AllMargins margins = parse_margins(input, amounts);
  Tensor kept = input.detach();
  Shape shape = input.shape();
  for (const Margins& m : margins) {
    kept = m.crop(kept);
    shape[m.dim] += m.before + m.after;
  }
  const Tensor result = full(shape, value, options_like(input));
  Tensor inside = result;
  for (const Margins& m : margins) inside = narrow(inside, m.dim, m.added_before(), kept.shape()[m.dim]);
  prim::write(inside, kept);

  Dims opposite = amounts;
  for (int64_t& amount : opposite) amount = -amount;
  return Derivative("ConstantPadNdBackward0", result).wrt(input, [opposite](const Tensor& g) {
    return pad_constant(g, opposite, 0);
  });
}

/// How a tensor goes on beyond its ends.
enum class Extension : std::uint8_t { Reflect, Replicate, Circular };

Extension parse_extension(std::string_view mode) {
  if (mode == "reflect") return Extension::Reflect;
  if (mode == "replicate") return Extension::Replicate;
  if (mode == "circular") return Extension::Circular;
  fail(ErrorKind::NotImplemented, "`mode` must be \"constant\", \"reflect\", \"replicate\" or \"circular\", not \"{}\"",
       mode);
}

void require_extensible(int64_t size, const Margins& m, Extension how) {
  const int64_t widest = std::max(m.before, m.after);
  if (how == Extension::Reflect && widest >= size) {
    fail("reflected padding of ({}, {}) must be less than the {} elements of dimension {}", m.before, m.after, size,
         m.dim);
  }
  if (how == Extension::Circular && widest > size) {
    fail("circular padding of ({}, {}) exceeds the {} elements of dimension {}", m.before, m.after, size, m.dim);
  }
}

/// The view of `padded` that lies between the two margins.
Tensor between(const Tensor& padded, const Margins& m) {
  return slice(padded, m.dim, m.added_before(), padded.size(m.dim) - m.added_after());
}

/// Two views of a padded tensor: a margin, and the elements that it repeats.
struct Echo {
  Tensor margin;
  Tensor source;
};

SmallVector<Echo, 2> echoes(const Tensor& padded, const Margins& m, Extension how) {
  const Tensor inside = between(padded, m);
  const auto end_of = [&](const Tensor& x, bool is_first, int64_t length, int64_t skipped = 0) {
    return narrow(x, m.dim, is_first ? skipped : x.size(m.dim) - skipped - length, length);
  };
  SmallVector<Echo, 2> both;
  for (const bool is_first : {true, false}) {
    const int64_t width = is_first ? m.before : m.after;
    if (width <= 0) continue;
    const Tensor source = how == Extension::Reflect     ? end_of(inside, is_first, width, /*skipped=*/1)
                          : how == Extension::Replicate ? end_of(inside, is_first, 1)
                                                        : end_of(inside, !is_first, width);
    both.push_back({end_of(padded, is_first, width), source});
  }
  return both;
}

Tensor fold_margins(const Tensor& padded, const AllMargins& margins, Extension how);

/// Adds the margins, and crops nothing. `x` is copied once, however many dimensions grow.
Tensor extend(const Tensor& x, const AllMargins& margins, Extension how) {
  Shape shape = x.shape();
  for (const Margins& m : margins) shape[m.dim] += m.added_before() + m.added_after();
  const Tensor result = prim::empty(shape, x.dtype(), x.device());
  // Each view is the one before it, less the margins of one more dimension. They are filled from the inside out.
  Tensors nested{result};
  for (const Margins& m : margins) nested.push_back(between(nested.back(), m));
  prim::write(nested.back(), x);
  for (std::size_t i = margins.size(); i-- > 0;) {
    for (const auto& [margin, source] : echoes(nested[i], margins[i], how)) {
      prim::write(margin, how == Extension::Reflect ? flip(source, margins[i].dim) : source);
    }
  }
  return Derivative("PadBackward0", result).wrt(x, [margins, how](const Tensor& g) {
    return fold_margins(g, margins, how);
  });
}

/// The transpose of `extend`: adds each margin to the elements that it repeats, and drops it.
Tensor fold_margins(const Tensor& padded, const AllMargins& margins, Extension how) {
  Tensor rest = prim::copy(padded);
  for (const Margins& m : margins) {
    for (const auto& [margin, source] : echoes(rest, m, how)) {
      const Tensor share = how == Extension::Reflect ? flip(margin, m.dim) : sum_to_size(margin, source.shape());
      prim::write(source, source + share);
    }
    rest = between(rest, m);
  }
  return Derivative("PadBackwardBackward0", rest.detach()).wrt(padded, [margins, how](const Tensor& g) {
    return extend(g, margins, how);
  });
}

}  // namespace

Tensor pad(const Tensor& input, const Dims& pad, std::string_view mode, const std::optional<Scalar>& value) {
  TREADLE_OP(input, pad, mode, value);
  if (mode == "constant") {
    Tensor result = pad_constant(input, pad, value.value_or(0));
    const bool grows = std::ranges::any_of(pad, [](int64_t amount) { return amount > 0; });
    if (grows || input.is_contiguous()) return in_format(format_of(input), std::move(result));
    const Layout layout = dense_in_order(result.shape(), order_of(layout_of(input)));
    return with_layout(std::move(result), layout);
  }

  const Extension how = parse_extension(mode);
  if (value && !value->equals(0)) fail("mode \"{}\" takes no `value`, but got {}", mode, *value);
  const AllMargins margins = parse_margins(input, pad);
  // What is cropped does not wrap round, but it is reflected and replicated.
  const bool crops_first = how == Extension::Circular;
  Tensor x = input;
  for (const Margins& m : margins) {
    if (input.size(m.dim) == 0) fail("cannot extend the empty dimension {} of shape {}", m.dim, input.shape());
    if (crops_first) x = m.crop(x);
    require_extensible(x.size(m.dim), m, how);
  }
  x = extend(x, margins, how);
  if (crops_first) return x;
  for (const Margins& m : margins) x = m.crop(x);
  return in_format(format_of(input), contiguous(x));
}

namespace {

const table::Rows kRows{
    table::op<pad>("(input, pad, mode='constant', value=None)", kFunctional,
                   "Adds (before, after) elements to each of the last dimensions, the last one first."),
};

}  // namespace
}  // namespace treadle
