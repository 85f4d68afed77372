#pragma once

#include <span>
#include <vector>

#include "engine/value.hpp"

namespace treadle::engine {

/// A batch's primitives as a string of words. It is cheap to append to, and is its own key in the cache of executables.
class Recording {
 public:
  Recording() { clear(); }

  /// `producers` has the node of each source that is no scalar.
  void append(ir::Prim prim, DType dtype, const Shape& shape, std::span<const Source> sources,
              const ir::NodeId* producers, const ir::Attributes& attributes);
  void append_input(DType dtype, int64_t size);

  ir::Prim prim_of(ir::NodeId id) const;
  void mark_held(ir::NodeId id);

  /// Equal exactly if the graphs and the back end's `settings` are.
  std::span<const ir::Word> key(ir::Word settings);
  std::span<const ir::Word> arguments() const { return arguments_; }
  ir::Graph decode() const;
  /// By node, whether it differs from that of the older `key`; empty if any differs in more than sizes and attributes.
  std::vector<bool> resized_since(std::span<const ir::Word> key) const;
  /// Replaces some nodes of that older graph.
  void decode_again(ir::Graph& graph, const std::vector<bool>& is_changed) const;
  void clear();

 private:
  ir::Word* start_node(std::size_t most_words);

  /// The first word is kept for the settings.
  std::vector<ir::Word> words_;
  std::size_t used_ = 0;
  std::vector<std::uint32_t> node_starts_;
  std::vector<ir::Word> arguments_;
};

}  // namespace treadle::engine
