#pragma once

#include <optional>
#include <vector>

#include "core/base.hpp"
#include "treadle/tensor.hpp"

// Storing once the elements that several tensors share, and sharing them again.

namespace treadle::checkpoint {

/// Tensors whose elements may overlap.
struct Cluster {
  struct Member {
    /// Its index among the tensors.
    std::size_t index = 0;
    /// Where it lies in the row-major `elements`; none if it is just the same.
    std::optional<Layout> view;
  };
  /// One of the members, if its elements are all that is needed, or else the stretch of storage that they span.
  Tensor elements;
  /// Those without a view come first.
  std::vector<Member> members;
};

/// In the order in which they first appear among `tensors`.
std::vector<Cluster> find_clusters(const Tensors& tensors);

/// The view of the row-major `elements` at a layout that comes from a file, and so is checked.
Tensor checked_view(const Tensor& elements, Layout layout);

}  // namespace treadle::checkpoint
