#pragma once

#include "engine/backend.hpp"
#include "protocol.pb.h"
#include "treadle/error.hpp"

// Between the engine's types and the messages of protocol.proto, and the limits that both ends know.

namespace treadle::remote {

inline constexpr std::uint32_t kProtocolVersion = 2;

inline constexpr std::size_t kMostMessageBytes = std::size_t{4} << 20;
/// Elements travel in pieces of at most this size.
inline constexpr std::size_t kChunkBytes = std::size_t{1} << 20;
/// Of one batch.
inline constexpr int kMostNodes = 1 << 16;
inline constexpr std::uint32_t kMostArguments = 3 << 16;
/// Of one client. The bytes are those of the batches' definitions.
inline constexpr std::size_t kMostBatches = 4096;
inline constexpr std::size_t kMostBatchBytes = std::size_t{8} << 20;
inline constexpr std::size_t kMostTensors = std::size_t{1} << 21;

/// Whether a run is given a tensor for this node, or gives one.
inline bool has_tensor(const ir::Node& node) { return node.held || node.prim == ir::Prim::Input; }

/// The memory that a run of `plan` takes beside its inputs and its kernels' workspace, or `kBeyondAnyMemory`.
int64_t run_bytes(const compiler::Plan& plan, const ir::Graph& graph);
inline constexpr int64_t kBeyondAnyMemory = int64_t{1} << 44;

inline wire::DType encode(DType dtype) { return static_cast<wire::DType>(dtype); }
inline std::int32_t encode(ir::Prim prim) { return ir::info(prim).wire_id; }
wire::Define encode(const ir::Graph& graph);
wire::Loop encode(const engine::Loop& loop);
wire::Failure encode(const std::exception& error);

/// These throw `ErrorKind::Value` for a number that has no meaning, and check nothing else.
DType decode(wire::DType dtype);
ir::Prim decode_primitive(std::int32_t id);
ir::Graph decode(const wire::Define& batch);
engine::Loop decode(const wire::Loop& loop);
ErrorKind decode(wire::ErrorKind kind);

}  // namespace treadle::remote
