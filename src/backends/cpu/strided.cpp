#include "backends/cpu/strided.hpp"

#include <algorithm>

namespace treadle::cpu {

StridedCopy::StridedCopy(const Shape& shape, const Strides& to, const Strides& from, std::size_t itemsize)
    : itemsize_(static_cast<int64_t>(itemsize)), copy_(copy_loop(itemsize)) {
  for (std::size_t d = shape.size(); d-- > 0;) {
    if (shape[d] == 1) continue;
    Axis* inner = axes_.empty() ? nullptr : &axes_.back();
    if (inner && to[d] == inner->size * inner->to && from[d] == inner->size * inner->from) {
      inner->size *= shape[d];
    } else {
      axes_.push_back({shape[d], to[d], from[d]});
    }
  }
  while (axes_.size() < 2) axes_.push_back({1, 1, 1});
}

StridedCopy::Position StridedCopy::locate(int64_t element) const {
  Position position{0, 0, 0, 0};
  for (std::size_t d = 0; element > 0; ++d) {
    const Axis& axis = axes_[d];
    const int64_t rest = element < axis.size ? 0 : element / axis.size;
    const int64_t index = element - rest * axis.size;
    position.to += index * axis.to;
    position.from += index * axis.from;
    if (d < 2) (d == 0 ? position.column : position.row) = index;
    element = rest;
  }
  return position;
}

void StridedCopy::copy_from(Position position, std::byte* to, const std::byte* from, int64_t first,
                            int64_t count) const {
  const Axis& columns = axes_[0];
  const Axis& rows = axes_[1];
  const int64_t origin = position.to;
  while (true) {
    // Whole rows where it can, and a part of one otherwise.
    const int64_t width = std::min(count, columns.size - position.column);
    const int64_t height = width == columns.size ? std::min(count / width, rows.size - position.row) : 1;
    copy_(to + (position.to - origin) * itemsize_, {rows.to, columns.to}, from + position.from * itemsize_,
          {rows.from, columns.from}, height, width);
    first += height * width;
    count -= height * width;
    if (count == 0) return;
    position = locate(first);
  }
}

void StridedCopy::run(std::byte* to, const std::byte* from, int64_t first, int64_t count) const {
  const Position position = locate(first);
  copy_from(position, to + position.to * itemsize_, from, first, count);
}

const std::byte* StridedCopy::gather(std::byte* buffer, const std::byte* from, int64_t first, int64_t count) const {
  const Position position = locate(first);
  if (axes_[0].from == 1 && position.column + count <= axes_[0].size) return from + position.from * itemsize_;
  copy_from(position, buffer, from, first, count);
  return buffer;
}

}  // namespace treadle::cpu
