#include <algorithm>
#include <cmath>

#include "ops/options.hpp"
#include "ops/pointwise_support.hpp"
#include "treadle/ops/convolution.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/random.hpp"
#include "treadle/ops/rearrange.hpp"
#include "treadle/ops/sorting.hpp"
#include "treadle/ops/statistics.hpp"

// PyTorch's names for a few calls of other ops. They are in the table alone: in C++, write the calls.

namespace treadle {
namespace {

Tensor clamp_min(const Tensor& input, const Operand& min) { return clamp(input, min); }
Tensor clamp_max(const Tensor& input, const Operand& max) { return clamp(input, {}, max); }
Tensor ravel(const Tensor& input) { return contiguous(flatten(input)); }

Tensor frac(const Tensor& input) {
  require_floating(input);
  return input - trunc(input.detach());
}

Tensor power_of_two(const Operand& input, const Operand& bits) {
  const DType dtype = result_type(input, bits);
  if (kind_of(dtype) != NumberKind::Integer) fail(ErrorKind::NotImplemented, "needs integers, not {}", dtype);
  // A negative count shifts every bit out, as one that is too large does.
  const Tensor count = as_tensor(bits, DType::Int64);
  return pow(2, where(count < 0, 64, minimum(count, 64)));
}

Tensor left_shift(const Operand& input, const Operand& other) {
  return prim::binary(Prim::Mul, input, power_of_two(input, other), result_type(input, other));
}

Tensor right_shift(const Operand& input, const Operand& other) {
  // A power that int64 cannot hold leaves only the sign.
  const Tensor divisor = power_of_two(input, other);
  const Tensor x = as_tensor(input, DType::Int64);
  return where(divisor > 0, floor_divide(x, maximum(divisor, 1)), where(x < 0, -1, 0)).to(result_type(input, other));
}

Tensor logspace(double start, double end, int64_t steps, double base, const TensorOptions& options) {
  const auto held = [&](double bound) {
    return options.dtype && is_integral(*options.dtype) ? std::trunc(bound) : bound;
  };
  const Tensor exponents = linspace(held(start), held(end), steps, {.dtype = DType::Float64, .device = options.device});
  return with_options(pow(base, exponents).to(options.dtype.value_or(default_dtype())), options);
}

/// With leading dimensions of size 1, up to `Rank`.
template <int64_t Rank>
Tensor at_least(const Tensor& input) {
  return input.dim() >= Rank ? input : at_least<Rank>(unsqueeze(input, 0));
}

Tensor as_columns(const Tensor& input) { return input.dim() < 2 ? reshape(input, {input.numel(), 1}) : input; }

Tensor cat_as(Tensor (*shaped)(const Tensor&), Tensors tensors, int64_t dim) {
  if (tensors.empty()) fail("expected at least one tensor");
  std::ranges::transform(tensors, tensors.begin(), shaped);
  return cat(tensors, std::min(dim, tensors[0].dim() - 1));
}

Tensor hstack(const Tensors& tensors) { return cat_as(at_least<1>, tensors, 1); }
Tensor vstack(const Tensors& tensors) { return cat_as(at_least<2>, tensors, 0); }
Tensor column_stack(const Tensors& tensors) { return cat_as(as_columns, tensors, 1); }

Tensors split_evenly(const Tensor& input, int64_t sections, int64_t dim) {
  if (sections <= 0) fail("the number of sections must be greater than 0, but is {}", sections);
  Shape sizes(sections, input.size(dim) / sections);
  for (int64_t i = 0; i < input.size(dim) % sections; ++i) ++sizes[i];
  return split_with_sizes(input, sizes, dim);
}

Tensors split_at(const Tensor& input, const Dims& indices, int64_t dim) {
  Tensors parts;
  int64_t start = 0;
  for (const int64_t end : indices) parts.push_back(slice(input, dim, std::exchange(start, end), end));
  parts.push_back(slice(input, dim, start, {}));
  return parts;
}

Tensor take_along_dim(const Tensor& input, const Tensor& indices, std::optional<int64_t> dim) {
  if (!dim) return gather(flatten(input), 0, flatten(indices));
  if (input.dim() != indices.dim()) fail("the shapes {} and {} differ in length", input.shape(), indices.shape());
  const int64_t along = wrap_dim(*dim, input.dim());
  if (input.dim() == 0) return gather(input, 0, indices);
  Shape shape = input.shape();
  shape[along] = 1;
  shape = broadcast_shapes(shape, indices.shape());
  shape[along] = -1;
  return gather(expand(input, shape), along, expand(where(indices < 0, indices + input.size(along), indices), shape));
}

Tensor bucketize(const Operand& input, const Tensor& boundaries, bool out_int32, bool right) {
  if (boundaries.dim() != 1) fail("the boundaries must be a vector, but have the shape {}", boundaries.shape());
  return searchsorted(boundaries, input, right).to(out_int32 ? DType::Int32 : DType::Int64);
}

Tensor isin(const Tensor& elements, const Operand& test_elements, bool invert) {
  const DType dtype = result_type(elements, test_elements);
  const Tensor known = sort(flatten(as_tensor(test_elements, dtype).detach()))[0].to(elements.device());
  const Tensor x = elements.detach().to(dtype);
  const Tensor found = (searchsorted(known, x, /*right=*/true) > searchsorted(known, x)) & ~isnan(x);
  return invert ? ~found : found;
}

Tensor cross(const Tensor& input, const Tensor& other, std::optional<int64_t> dim) {
  require_same_dtype(input, "input", other, "other");
  const int64_t first_of_three = std::ranges::find(input.shape(), 3) - input.shape().begin();
  const int64_t d = dim.value_or(std::min(first_of_three, input.dim() - 1));
  if (input.dim() != other.dim() || input.size(d) != 3 || other.size(d) != 3) {
    fail("expects vectors of 3 along one dimension, but the shapes are {} and {}", input.shape(), other.shape());
  }
  const auto turned = [&](const Tensor& x, int64_t by) { return roll(widened(x), -by, d); };
  return (turned(input, 1) * turned(other, 2) - turned(input, 2) * turned(other, 1)).to(input.dtype());
}

Tensor cross_along(const Tensor& input, const Tensor& other, int64_t dim) { return cross(input, other, dim); }

Tensor fill_diagonal(const Tensor& input, const Scalar& fill_value, bool wrap) {
  if (input.dim() < 2 || (input.dim() > 2 && std::ranges::count(input.shape(), input.size(0)) != input.dim()))
    fail("expects a matrix, or more dimensions of one size, but the shape is {}", input.shape());
  Tensor line = input;
  while (line.dim() > 1) line = diagonal(line);
  line.fill_(fill_value);
  // In a tall matrix it starts again, after a row that is left out.
  const int64_t period = input.size(1) + 1;
  for (int64_t row = period; wrap && row < input.size(0); row += period) diagonal(input, -row).fill_(fill_value);
  return input;
}

Tensors split_as_told(const Tensor& input, const Tensor& told, int64_t dim) {
  if (told.dtype() != DType::Int64 || told.dim() > 1)
    fail("a tensor of sections or indices must be an int64 number or vector, not {} {}", told.dtype(), told.shape());
  if (told.dim() == 0) return split_evenly(input, told.item<int64_t>(), dim);
  Dims indices;
  for (const Tensor& index : unbind(told.to(kCpu))) indices.push_back(index.item<int64_t>());
  return split_at(input, indices, dim);
}

Tensor diff(const Tensor& input, int64_t n, int64_t dim, const Tensor& prepend, const Tensor& append) {
  if (input.dim() == 0) fail("expects a tensor of at least one dimension");
  if (n < 0) fail("the order must not be negative, but is {}", n);
  if (n == 0) return clone(input);
  Tensors parts{prepend, input, append};
  std::erase_if(parts, [](const Tensor& part) { return !part.defined(); });
  Tensor x = parts.size() == 1 ? input : cat(parts, dim);
  for (n = std::clamp<int64_t>(x.size(dim), 1, n); n > 0; --n) {
    const Tensor later = slice(x, dim, 1, {});
    const Tensor earlier = slice(x, dim, 0, -1);
    x = x.dtype() == DType::Bool ? later != earlier : later - earlier;
  }
  return x;
}

Tensor nansum(const Tensor& input, const Dims& dim, bool keepdim, std::optional<DType> dtype) {
  return sum(masked_fill(input, isnan(input), 0), dim, keepdim, dtype);
}

Tensor nanmean(const Tensor& input, const Dims& dim, bool keepdim, std::optional<DType> dtype) {
  require_floating(input);
  const Tensor x = input.to(dtype.value_or(input.dtype()));
  return (nansum(widened(x), dim, keepdim, {}) / sum(~isnan(x), dim, keepdim)).to(x.dtype());
}

std::array<Tensor, 2> aminmax(const Tensor& input, const Dims& dim, bool keepdim) {
  return {amin(input, dim, keepdim), amax(input, dim, keepdim)};
}

Tensor dist(const Tensor& input, const Tensor& other, double p) { return norm(input - other, p); }

Tensor pairwise_distance(const Tensor& x1, const Tensor& x2, double p, double eps, bool keepdim) {
  return norm(x1 - x2 + eps, p, -1, keepdim);
}

Tensor softsign(const Tensor& input) { return input / (abs(input) + 1); }

Tensor pixel_shuffle(const Tensor& input, int64_t factor) {
  if (factor <= 0) fail("`upscale_factor` must be positive, but is {}", factor);
  if (input.dim() < 3 || input.size(-3) % factor != 0 || input.size(-3) / factor % factor != 0) {
    fail("`input` must be [..., C * r * r, H, W] for r = {}, but its shape is {}", factor, input.shape());
  }
  // [..., C, r, r, H, W] becomes [..., C, H, r, W, r].
  const Tensor apart = unflatten(input, -3, {input.size(-3) / factor / factor, factor, factor});
  return flatten(flatten(clone(movedim(apart, {-4, -3}, {-3, -1})), -2), -3, -2);
}

Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride,
                        const Dims& padding, const Dims& output_padding, int64_t groups, const Dims& dilation) {
  if ((input.dim() != 2 && input.dim() != 3) || weight.dim() != 3) {
    fail("`input` must be [batch, in, length] or [in, length], and `weight` [in, out / groups, size], not {} and {}",
         input.shape(), weight.shape());
  }
  const auto with_height = [](int64_t height, const Dims& width, std::string_view name) {
    if (width.size() != 1) fail("`{}` must be one integer, but it is {}", name, width);
    return Dims{height, width[0]};
  };
  const Tensor images =
      conv_transpose2d(unsqueeze(contiguous(input), -2), unsqueeze(weight, -2), bias, with_height(1, stride, "stride"),
                       with_height(0, padding, "padding"), with_height(0, output_padding, "output_padding"), groups,
                       with_height(1, dilation, "dilation"));
  return squeeze(images, -2);
}

using Stream = std::optional<Generator>;

Tensor random_between(const Tensor& input, int64_t from, int64_t to, const Stream& generator) {
  return input.copy_(randint_like(input, from, to, {}, generator));
}

Tensor random_below(const Tensor& input, int64_t to, const Stream& generator) {
  return random_between(input, 0, to, generator);
}

Tensor exponential_(const Tensor& input, double lambd, const Stream& generator) {
  require_floating(input);
  if (!(lambd > 0)) fail("`lambd` must be positive, but is {}", lambd);
  const DType wide = promote_types(input.dtype(), DType::Float32);
  // Samplers divide by these draws, so the uniform one stays off 0.
  const Tensor uniform =
      clamp(rand_like(input, {.dtype = wide}, generator), wide == DType::Float64 ? 0x1p-54 : 0x1p-25);
  return input.copy_(log1p(-uniform) / -lambd);
}

const table::Rows kRows{
    table::op<clamp_min>("(input, min)", kPointwise, "Raises the elements to at least min."),
    table::op<clamp_max>("(input, max)", kPointwise, "Lowers the elements to at most max."),
    table::op<frac>("(input)", kPointwise, "input - trunc(input)"),
    table::op<left_shift>("bitwise_left_shift(input, other)", kPointwise, "input << other"),
    table::op<right_shift>("bitwise_right_shift(input, other)", kPointwise, "input >> other"),
    table::op<logspace>("(start, end, steps, base=10.0, **options)", kFunction, "base ** linspace(start, end, steps)"),
    table::op<ravel>("(input)", kBoth, "The elements as a contiguous vector."),
    table::op<at_least<1>>("atleast_1d(input)", kFunction, "A scalar as a vector; any other tensor as it is."),
    table::op<at_least<2>>("atleast_2d(input)", kFunction, "A scalar or a vector as a row; any other tensor as it is."),
    table::op<hstack>("(tensors)", kFunction, "Joins vectors end to end, and other tensors along dimension 1."),
    table::op<vstack>("vstack|row_stack(tensors)", kFunction, "Joins along dimension 0, with vectors as rows."),
    table::op<column_stack>("(tensors)", kFunction, "Joins along dimension 1, with vectors as columns."),
    table::op<split_evenly>("tensor_split(input, sections, dim=0)", kBoth, "Views whose sizes differ by at most 1."),
    table::op<split_at>("tensor_split(input, indices, dim=0)", kBoth, "The views between the given indices."),
    table::op<split_as_told>("tensor_split(input, tensor_indices_or_sections, dim=0)", kBoth, "The same, by a tensor."),
    table::op<take_along_dim>("(input, indices, dim=None)", kBoth, "As gather, but the two broadcast."),
    table::op<bucketize>("(input, boundaries, *, out_int32=False, right=False)", kFunction,
                         "For each element, the number of its bucket between the sorted boundaries."),
    table::op<isin>("(elements, test_elements, *, ~assume_unique=False, invert=False)", kFunction,
                    "Which elements are among test_elements."),
    table::op<cross>("(input, other, dim=None)", kBoth, "The cross product along dim, or the first of size 3."),
    table::op<cross_along>("cross(input, other, *, dim=-1)", kLinalg, "The cross product along dim."),
    table::op<fill_diagonal>("fill_diagonal_(input, fill_value, wrap=False)", kMethod, "Fills a matrix's diagonal."),
    table::op<aminmax>("(input, *, dim=None, keepdim=False) -> (min, max)", kBoth, "amin and amax."),
    table::op<diff>("(input, n=1, dim=-1, prepend=None, append=None)", kBoth | kKeepsOrder,
                    "The differences of neighbours, taken n times."),
    table::op<nansum>("(input, dim=None, keepdim=False, *, dtype=None)", kBoth, "The sum of what is not NaN."),
    table::op<nanmean>("(input, dim=None, keepdim=False, *, dtype=None)", kBoth, "The mean of what is not NaN."),
    table::op<random_below>("random_(input, to, *, generator=None)", kMethod,
                            "Fills with integers drawn from [0, to)."),
    table::op<random_between>("random_(input, from, to, *, generator=None)", kMethod,
                              "Fills with integers drawn from [from, to)."),
    table::op<exponential_>("(input, lambd=1.0, *, generator=None)", kMethod,
                            "Fills with draws from the exponential distribution of the rate lambd."),
    table::op<dist>("(input, other, p=2)", kBoth, "The p-norm of input - other."),
    table::op<pairwise_distance>("(x1, x2, p=2.0, eps=1e-06, keepdim=False)", kFunction | kFunctional,
                                 "The p-norm of x1 - x2 + eps along the last dimension."),
    table::op<softsign>("(input)", kFunctional | kKeepsOrder, "input / (1 + abs(input))"),
    table::op<pixel_shuffle>("(input, upscale_factor)", kFunction | kFunctional,
                             "Spreads the channels of [..., C * r * r, H, W] over [..., C, H * r, W * r]."),
    table::op<conv_transpose1d>(
        "(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1)",
        kFunction | kFunctional, "The gradient of conv1d with respect to its input."),
};

}  // namespace
}  // namespace treadle
