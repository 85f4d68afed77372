#include "backends/cuda/kernels/kernel.hpp"

#include <algorithm>
#include <optional>

#include "core/fail.hpp"
#include "core/geometry.hpp"

namespace treadle::cuda {
namespace {

/// Half of what 32 signed bits hold, which leaves room for the threads past the end of an array.
constexpr int64_t kNarrowIndexLimit = int64_t{1} << 30;
constexpr int kThreadsForEach = 256;
constexpr int kThreadsForRuns = 128;

/// `Fold` has as `length` the dimension along which `layout` is contiguous, if that is not its last.
std::optional<ir::Fold> as_transposed(const Layout& layout) {
  const Layout flat = coalesce(layout);
  const Shape& shape = flat.shape;
  const Strides& strides = flat.strides;
  const auto dim = std::ranges::find(strides, 1) - strides.begin();
  if (strides.back() == 0 || dim >= std::ssize(strides) - 1) return std::nullopt;
  const int64_t outer = numel(Shape(shape.begin(), shape.begin() + dim));
  return ir::Fold{outer, shape[dim], numel(shape) / outer / shape[dim]};
}

/// The second word of a `Divisor`: n / value is (n + the high half of n * magic) >> shift, for any n below 2^31.
Word reciprocal(int64_t value) {
  if (value > kNarrowIndexLimit) return 0;
  const auto divisor = static_cast<std::uint64_t>(value);
  const std::uint64_t shift = std::bit_width(divisor - 1);
  const std::uint64_t magic = (((std::uint64_t{1} << shift) - divisor) << 32) / divisor + 1;
  return static_cast<Word>(shift << 32 | magic);
}

}  // namespace

std::string_view type_name(DType dtype) {
  constexpr std::string_view kNames[kNativeDTypeCount] = {"bool", "u8",   "i8",  "i16", "i32", "i64",
                                                          "f16",  "bf16", "f32", "f64", "c64", "c128"};
  return kNames[static_cast<int>(dtype)];
}

Kernel::Kernel(Lowering& lowering, std::string_view name) : lowering_(lowering) { command_.code.name = name; }

void Kernel::declare(std::string_view type, std::string_view name, std::initializer_list<Binding> words) {
  command_.code.parameters.push_back({std::string(type), std::string(name)});
  command_.parameter_starts.push_back(static_cast<std::uint32_t>(command_.bindings.size()));
  command_.bindings.insert(command_.bindings.end(), words);
}

Kernel& Kernel::alias(std::string_view name, std::string_view type) {
  command_.code.definitions += fmt::format("using {} = {};\n", name, type);
  return *this;
}

Kernel& Kernel::flag(std::string_view name, bool value) {
  command_.code.definitions += fmt::format("constexpr bool {} = {};\n", name, value);
  return *this;
}

Kernel& Kernel::parameter(std::string_view type, std::string_view name, Binding value) {
  declare(type, name, {value});
  return *this;
}

Kernel& Kernel::scalar(std::string_view name, const ir::Use& use, DType dtype) {
  return parameter(type_name(dtype), name, {.argument = use.argument});
}

Kernel& Kernel::array(std::string_view name, const Array& array) {
  return reach(array.count()).parameter(fmt::format("{}*", type_name(array.dtype)), name, array.address);
}

Kernel& Kernel::size(std::string_view name, int64_t value) { return reach(value).parameter("Index", name, {value}); }

Kernel& Kernel::divisor(std::string_view name, int64_t value) {
  declare("Divisor<Index>", name, {{value}, {reciprocal(value)}});
  return reach(value);
}

Kernel& Kernel::offsets(std::string_view name, const Layout& layout) {
  const Layout flat = coalesce(layout);
  int64_t span = 0;
  std::string steps;
  for (std::size_t dim = flat.shape.size(); dim-- > 0;) {
    const int64_t stride = flat.shape[dim] == 1 ? 1 : flat.strides[dim];
    span += (flat.shape[dim] - 1) * std::abs(stride);
    std::string term = "p";
    if (dim > 0) {
      divisor(fmt::format("{}_size{}", name, dim), flat.shape[dim]);
      term = fmt::format("peel(p, {}_size{})", name, dim);
    }
    if (stride != 0 && stride != 1) {
      size(fmt::format("{}_stride{}", name, dim), stride);
      term += fmt::format(" * {}_stride{}", name, dim);
    }
    if (stride != 0 || dim > 0) steps += fmt::format(" {}{};", stride == 0 ? "" : "o += ", term);
  }
  return reach(span).code(fmt::format("  const auto {} = [&](Index p) {{ Index o = 0;{} return o; }};", name, steps));
}

Kernel& Kernel::runs_of(int length) {
  command_.code.definitions += fmt::format("constexpr int kRun = {};\n", length);
  return *this;
}

Kernel& Kernel::view(std::string_view name, const Array& array) {
  const Layout flat = coalesce(array.layout);
  const std::size_t last = flat.shape.size() - 1;
  const int64_t stride = flat.shape[last] == 1 ? 1 : flat.strides[last];
  const std::string fits = last == 0 ? "true" : fmt::format("({}_offset_size{}.value & (kRun - 1)) == 0", name, last);
  this->array(fmt::format("{}_data", name), array).offsets(fmt::format("{}_offset", name), flat);
  return code(fmt::format("  const auto {0} = view<{1}>({0}_data, {0}_offset, {2});", name,
                          stride == 0 || stride == 1 ? stride : 2, fits));
}

Kernel& Kernel::window(const ir::Window& window) {
  for (const int axis : {0, 1}) {
    const auto named = [&](std::string_view stem) { return fmt::format("{}_{}", stem, "hw"[axis]); };
    size(named("size"), window.size[axis]).divisor(named("stride"), window.stride[axis]);
    size(named("padding"), window.padding[axis]).size(named("dilation"), window.dilation[axis]);
    reach(2 * (window.size[axis] * window.dilation[axis] + window.padding[axis] + window.stride[axis]));
  }
  return *this;
}

Kernel& Kernel::plane(std::string_view name, const Array& array) {
  const Shape& shape = array.layout.shape;
  return divisor(fmt::format("{}_h", name), shape[shape.size() - 2]).divisor(fmt::format("{}_w", name), shape.back());
}

Kernel& Kernel::reach(int64_t value) {
  largest_ = std::max(largest_, std::abs(value));
  return *this;
}

Kernel& Kernel::code(std::string_view lines) {
  command_.code.body.append(lines.substr(lines.starts_with('\n') ? 1 : 0)).push_back('\n');
  return *this;
}

void Kernel::launch(int64_t blocks, int threads, int most_threads) {
  command_.code.definitions.insert(0, fmt::format("using Index = {};\n", largest_ > kNarrowIndexLimit ? "i64" : "i32"));
  command_.code.most_threads = most_threads;
  command_.words.resize(command_.bindings.size());
  command_.blocks = blocks;
  command_.threads = static_cast<unsigned>(threads);
  lowering_.add(std::move(command_));
}

void Kernel::for_each(int64_t count, std::string_view body) {
  size("count", count).code("  const Index i = Index(block) * blockDim.x + threadIdx.x;\n  if (i >= count) return;");
  code(body).launch(ceil_div(count, kThreadsForEach), kThreadsForEach, kThreadsForEach);
}

void Kernel::for_each_run(std::span<const Array> arrays, std::string_view body) {
  const int length = std::ranges::any_of(arrays, [](const Array& x) { return itemsize(x.dtype) == 2; }) ? 8 : 4;
  const int64_t count = arrays[0].count();
  std::optional<ir::Fold> transposed;
  for (const Array& array : arrays) transposed = transposed ? transposed : as_transposed(array.layout);

  runs_of(length).code("  Index thread = Index(block) * blockDim.x + threadIdx.x;");
  int64_t threads = ceil_div(count, length);
  if (transposed) {
    // A warp is a tile: pairs of runs, which fill a sector of the result, in sixteen rows, which fill the operand's.
    const int64_t pairs = ceil_div(transposed->inner, 2 * length);
    threads = transposed->outer * transposed->length * pairs * 2;
    size("outer", transposed->outer).divisor("rows", transposed->length).size("columns", transposed->inner);
    divisor("pairs", pairs).reach(threads).code(R"(
  Index matrix = thread >> 1;
  const Index row = peel(matrix, rows);
  const Index column = (peel(matrix, pairs) * 2 + (thread & 1)) * kRun;
  if (matrix >= outer || column >= columns) return;
  const Run<Index, kRun> run{(matrix * rows + row) * columns + column, 1, columns - column};)");
  } else {
    size("count", count).code(R"(
  const Run<Index, kRun> run{thread * kRun, 1, count - thread * kRun};
  if (run.room <= 0) return;)");
  }
  code(body).launch(ceil_div(threads, kThreadsForRuns), kThreadsForRuns, kThreadsForRuns);
}

}  // namespace treadle::cuda
