#pragma once

// What a kernel that was compiled for the host shares with the stand-in. It includes nothing, to compile quickly.

namespace stand_in {

struct Coordinate {
  unsigned x;
};

/// The thread that is running.
struct Thread {
  Coordinate index;
  Coordinate block;
  Coordinate block_size;
  void (*wait_for_block)();
  /// Offers `value` to the warp, and returns what `lane` offered.
  unsigned long long (*exchange)(unsigned long long value, unsigned lane);
};

struct Entry {
  void (*run)(void** parameters, const Thread* thread);
  unsigned most_threads;
  unsigned parameter_count;
  const unsigned* parameter_sizes;
};

}  // namespace stand_in
