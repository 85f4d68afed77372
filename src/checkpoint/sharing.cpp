#include "checkpoint/sharing.hpp"

#include <algorithm>
#include <cstdint>
#include <span>
#include <tuple>

#include "checkpoint/safetensors.hpp"
#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "tensor/impl.hpp"
#include "tensor/primitives.hpp"

namespace treadle::checkpoint {
namespace {

/// The stretch of its storage in which a tensor lies.
struct Stretch {
  /// The storage, its dtype and whether it is negated: views that read it in another way go into another entry.
  std::tuple<const void*, DType, bool> source;
  int64_t begin;
  int64_t end;
  std::size_t index;

  auto operator<=>(const Stretch&) const = default;
};

Cluster make_cluster(const Tensors& tensors, std::span<Stretch> stretches, int64_t end) {
  const int64_t begin = stretches.front().begin;
  std::ranges::sort(stretches, {}, &Stretch::index);
  const Tensor& first = tensors[stretches.front().index];
  const auto is_as_first = [&](const Stretch& stretch) {
    return layout_of(tensors[stretch.index]) == layout_of(first);
  };
  const auto whole = std::ranges::find_if(stretches, [&](const Stretch& stretch) {
    return stretch.begin == begin && stretch.end == end && tensors[stretch.index].is_contiguous();
  });

  Cluster cluster;
  if (std::ranges::all_of(stretches, is_as_first))
    cluster.elements = first;
  else if (whole != stretches.end())
    cluster.elements = tensors[whole->index];
  else
    cluster.elements = prim::alias(first, {{end - begin}, {1}, begin});

  for (const Stretch& stretch : stretches) {
    const Tensor& tensor = tensors[stretch.index];
    Cluster::Member& member = cluster.members.emplace_back(Cluster::Member{stretch.index, {}});
    if (layout_of(tensor) != layout_of(cluster.elements))
      member.view = Layout{tensor.shape(), tensor.strides(), stretch.begin - begin};
  }
  std::ranges::sort(cluster.members, {},
                    [](const Cluster::Member& member) { return std::pair(member.view.has_value(), member.index); });
  return cluster;
}

}  // namespace

std::vector<Cluster> find_clusters(const Tensors& tensors) {
  std::vector<Cluster> clusters;
  std::vector<Stretch> stretches;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const Tensor& tensor = tensors[index];
    const int64_t begin = tensor.storage_offset();
    if (tensor.numel() == 0)
      clusters.push_back({tensor, {{index, {}}}});
    else
      stretches.push_back({{impl(tensor).storage.get(), tensor.dtype(), impl(tensor).is_negated},
                           begin,
                           extent(layout_of(tensor)),
                           index});
  }

  std::ranges::sort(stretches);
  for (auto first = stretches.begin(), last = first; first != stretches.end(); first = last) {
    int64_t end = first->end;
    for (; last != stretches.end() && last->source == first->source && last->begin < end; ++last)
      end = std::max(end, last->end);
    clusters.push_back(make_cluster(tensors, {first, last}, end));
  }
  std::ranges::sort(clusters, {}, [](const Cluster& cluster) { return cluster.members.front().index; });
  return clusters;
}

Tensor checked_view(const Tensor& elements, Layout layout) {
  const Shape& shape = layout.shape;
  if (shape.size() > safetensors::kMaxRank || shape.size() != layout.strides.size())
    fail("a view has {} sizes and {} strides", shape.size(), layout.strides.size());
  check_shape(shape);
  if (numel(shape) == 0) return prim::empty(shape, elements.dtype(), elements.device());

  if (checked_extent(layout).value_or(INT64_MAX) > elements.numel())
    fail("a view of shape {}, strides {} and offset {} lies outside its {} elements", shape, layout.strides,
         layout.offset, elements.numel());

  const Tensor dense = prim::dense(elements);
  layout.offset += dense.storage_offset();
  return prim::alias(dense, std::move(layout));
}

}  // namespace treadle::checkpoint
