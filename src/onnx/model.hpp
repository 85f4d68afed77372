#pragma once

#include "checkpoint/bytes.hpp"
#include "onnx/graph.hpp"
#include "treadle/onnx.hpp"

namespace treadle::onnx {

/// Adds the inputs, the nodes and the outputs of `program`.
void translate(const jit::Program& program, const Options& options, Graph& graph);

/// Writes a `ModelProto`. Weights that pass the limit of a message go to `data_path`, and are an error without one.
void write(const Graph& graph, const Sink& sink, const std::filesystem::path& data_path);

/// As the public `save`, for a sink.
void save(const jit::Program& program, const Sink& sink, const Options& options,
          const std::filesystem::path& data_path = {});

}  // namespace treadle::onnx
