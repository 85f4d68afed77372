#pragma once

#include <string>
#include <string_view>

#include "backends/cuda/lowering.hpp"

namespace treadle::cuda {

/// The type in kernels/prelude.cuh of the elements of `dtype`.
std::string_view type_name(DType dtype);

/// Writes the source of one kernel and, beside it, the values of its parameters. No size or address enters the source.
/// The source can use `Index`, a signed type that has 64 bits only if some size given here needs them, and
/// `block`, the number of its block of threads.
class Kernel {
 public:
  Kernel(Lowering& lowering, std::string_view name);

  // Each of these declares `name`.

  Kernel& alias(std::string_view name, std::string_view type);
  Kernel& flag(std::string_view name, bool value);
  Kernel& parameter(std::string_view type, std::string_view name, Binding value);
  /// The scalar `use`, as a value of `dtype`, which has its item size.
  Kernel& scalar(std::string_view name, const ir::Use& use, DType dtype);
  /// A pointer to the first element.
  Kernel& array(std::string_view name, const Array& array);
  Kernel& size(std::string_view name, int64_t value);
  /// A size that `peel` can divide by.
  Kernel& divisor(std::string_view name, int64_t value);
  /// A function from a row-major position in `layout` to the offset of that element.
  Kernel& offsets(std::string_view name, const Layout& layout);
  /// The length of a `Run`.
  Kernel& runs_of(int length);
  /// A `View`, which loads and stores runs.
  Kernel& view(std::string_view name, const Array& array);
  /// Declares size_h, stride_h, padding_h and dilation_h, and the same with _w.
  Kernel& window(const ir::Window& window);
  /// Declares `name`_h and `name`_w, the last two sizes of `array`, as divisors.
  Kernel& plane(std::string_view name, const Array& array);

  /// Notes that `Index` has to hold numbers as large as `value`.
  Kernel& reach(int64_t value);
  Kernel& code(std::string_view lines);

  /// Adds the kernel to the lowering. `most_threads` is what `threads` can be for any sizes.
  void launch(int64_t blocks, int threads, int most_threads);
  /// The same, with one thread running `body` for each `i` below `count`.
  void for_each(int64_t count, std::string_view body);
  /// The same, with a thread for each `run` of the positions in `arrays`, which have as many elements. The runs are
  /// chosen so that the largest loads can be used, and no byte of a sector is fetched in vain.
  void for_each_run(std::span<const Array> arrays, std::string_view body);

 private:
  void declare(std::string_view type, std::string_view name, std::initializer_list<Binding> words);

  Lowering& lowering_;
  Command command_;
  int64_t largest_ = 0;
};

/// The type in which sums of products of `dtype` are kept.
inline std::string_view accumulator_name(DType dtype) { return type_name(is_half(dtype) ? DType::Float32 : dtype); }

}  // namespace treadle::cuda
