#pragma once

#include "core/base.hpp"
#include "core/fail.hpp"

namespace treadle::engine {

class Batch;
class Repetition;

struct ThreadState {
  /// One for each device that the thread has used.
  SmallVector<Batch*, 4> batches;
  const char*& op_name = current_op();
  /// Counts the outermost ops, from 1.
  std::uint32_t call = 1;
  /// The current op has given a new value to a storage that is older than the op.
  bool has_written = false;
  /// A batch asked to be settled at the end of the current op.
  bool unsettled = false;
  bool is_in_compound_call = false;
  /// The loop of which a round is being recorded.
  Repetition* repetition = nullptr;
};

ThreadState& this_thread();
Batch& batch_for(ThreadState& thread, Device device);

}  // namespace treadle::engine
