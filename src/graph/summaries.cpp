#include "graph/summaries.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/reduction.hpp"
#include "treadle/ops/view.hpp"

namespace treadle::graph {
namespace {

constexpr std::string_view kScalar = "ScalarSummary", kHistogram = "HistogramSummary", kImage = "ImageSummary";

std::string unique_tag(const Graph& graph, std::string_view name) {
  std::string tag(name.substr(std::min(name.find_first_not_of('/'), name.size())));
  std::ranges::replace_if(tag, [](char c) { return !is_name_character(c); }, '_');
  return unique_name(graph, tag);
}

Symbol add_summary(std::string_view type, std::string_view name, const Symbol& value, int64_t count = 0) {
  const Graph graph = value.graph();
  return add_node(graph, {.role = Role::Summary,
                          .type = type,
                          .inputs = {input_from(graph, value, Use::Fixed)},
                          .results = {Result{}},
                          .name = unique_tag(graph, name),
                          .count = count});
}

/// The greatest value becomes white. Zero is black, or grey in an image that has negative values.
Tensor stretched(const Tensor& image) {
  if (image.dtype() == DType::UInt8) return image;
  const Tensor finite = nan_to_num(image.to(DType::Float32), 0, 0, 0);
  const Tensor unit = finite / maximum(amax(abs(finite)), 1e-6);
  return where(amin(finite) < 0, unit * 127 + 128, unit * 255).to(DType::UInt8);
}

std::string summarise_images(const Node& node, const Tensor& images) {
  if (images.dim() != 4) fail("images must be [batch, height, width, channels], not {}", images.shape());
  std::string merged;
  for (int64_t i = 0; i < std::min(images.size(0), node.count); ++i) {
    const std::string tag = node.count == 1 ? node.name + "/image" : fmt::format("{}/image/{}", node.name, i);
    merged += summary::image(tag, permute(stretched(select(images, 0, i)), {2, 0, 1}));
  }
  return merged;
}

}  // namespace

std::string summarise(const Node& node, const Tensor& value) {
  try {
    if (node.type == kScalar) return summary::scalar(node.name, value);
    return node.type == kHistogram ? summary::histogram(node.name, value) : summarise_images(node, value);
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("{} (in {})", error.what(), node.name));
  }
}

Symbol scalar_summary(std::string_view name, const Symbol& value) { return add_summary(kScalar, name, value); }
Symbol histogram_summary(std::string_view name, const Symbol& values) { return add_summary(kHistogram, name, values); }

Symbol image_summary(std::string_view name, const Symbol& images, int64_t most) {
  return add_summary(kImage, name, images, most);
}

Symbol text_summary(std::string_view name, const Symbol& text) {
  if (!text.is_text() || text.type() != "Const") fail(ErrorKind::Type, "'{}' is not a text constant", text.name());
  const std::string tag = unique_tag(text.graph(), name);
  return add_node(text.graph(), {.role = Role::Text,
                                 .type = "TextSummary",
                                 .results = {Result{}},
                                 .name = tag,
                                 .text = summary::text(tag, node_of(text).text)});
}

Symbol merge_summaries(const Graph& graph, const Symbols& summaries, std::string_view name) {
  Node merge{.role = Role::Text, .type = "MergeSummary", .results = {Result{}}};
  for (const Symbol& part : summaries) {
    if (!part.is_text()) fail(ErrorKind::Type, "'{}' is not a summary", part.name());
    merge.inputs.push_back({usable(graph, part), Use::Fixed});
  }
  const Scope scope = graph.name_scope(name.empty() ? "Merge" : name);
  return add_node(graph, std::move(merge));
}

}  // namespace treadle::graph
