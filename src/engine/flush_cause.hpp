#pragma once

#include <cstdint>
#include <string_view>

namespace treadle::engine {

/// Why a batch ran when it did.
enum class FlushCause : std::uint8_t {
  Read,
  Synchronize,
  Step,
  LargeOp,
  Full,
  LowMemory,
  SharedMemory,
  OtherThread,
  MemoryQuery,
  Eager,
  Loop,
  Shard,
  Profiler,
};

constexpr std::string_view to_string(FlushCause cause) {
  switch (cause) {
    case FlushCause::Read: return "a value was read";
    case FlushCause::Synchronize: return "synchronize() was called";
    case FlushCause::Step: return "a step ended";
    case FlushCause::LargeOp: return "a large call ran before it returned";
    case FlushCause::Full: return "the batch was full";
    case FlushCause::LowMemory: return "memory was running short";
    case FlushCause::SharedMemory: return "memory shared with another library was used";
    case FlushCause::OtherThread: return "another thread used a pending tensor";
    case FlushCause::MemoryQuery: return "the device's memory was asked about";
    case FlushCause::Eager: return "TREADLE_EAGER is set";
    case FlushCause::Loop: return "repeat() was called";
    case FlushCause::Shard: return "a shard was started";
    case FlushCause::Profiler: return "the profile ended";
  }
  return {};
}

}  // namespace treadle::engine
