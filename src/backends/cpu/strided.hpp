#pragma once

#include "backends/cpu/loops.hpp"

namespace treadle::cpu {

/// Copies between two strided views of one shape, any range of elements at a time.
class StridedCopy {
 public:
  StridedCopy(const Shape& shape, const Strides& to, const Strides& from, std::size_t itemsize);

  /// Copies the elements [first, first + count), in row-major order.
  void run(std::byte* to, const std::byte* from, int64_t first, int64_t count) const;

  /// For a dense destination: the address of the same elements, in `from` if they are adjacent there, and otherwise
  /// copied to `buffer`.
  const std::byte* gather(std::byte* buffer, const std::byte* from, int64_t first, int64_t count) const;

 private:
  struct Axis {
    int64_t size;
    int64_t to;
    int64_t from;
  };
  /// Where an element is: its offsets, and its place in the last two dimensions.
  struct Position {
    int64_t to;
    int64_t from;
    int64_t row;
    int64_t column;
  };

  Position locate(int64_t element) const;
  /// `to` is the address of the element `first`, which is at `position`.
  void copy_from(Position position, std::byte* to, const std::byte* from, int64_t first, int64_t count) const;

  /// The innermost first, and at least two.
  detail::SmallVector<Axis, 4> axes_;
  int64_t itemsize_;
  CopyLoop copy_;
};

}  // namespace treadle::cpu
