#pragma once

#include <list>
#include <span>

#include "backends/cuda/command.hpp"

namespace treadle::cuda {

/// Issues the commands of an executable: one by one at first, and as a CUDA graph once they repeat.
///
/// A generated kernel's arguments can be changed inside a graph, but a library's cannot. So a few graphs are kept, one
/// for each set of addresses that the library calls get. A call whose addresses keep changing, as when it reads slices
/// of a data set, is left out and issued between two graphs.
class Replay {
 public:
  Replay(std::span<Command> commands, CUstream capture_stream);
  ~Replay();

  /// What the graphs were captured for; they are dropped when it changes.
  struct Memory {
    const std::byte* scratch = nullptr;
    std::int64_t releases = 0;
    bool operator==(const Memory&) const = default;
  };

  /// The commands must be bound.
  void issue(Memory memory);
  /// From now on, this library call is issued between graphs.
  void leave_out(std::size_t command);

 private:
  class Segment;
  struct Recording;

  /// A library call that could be part of a graph, and the different arguments that it has had.
  struct Watch {
    std::size_t command;
    std::vector<std::vector<Word>> seen;
  };

  void start_afresh();
  /// For each watched call, which of its sets of arguments it has now. Stops watching the calls that have had too many.
  std::vector<std::uint8_t> classify();
  Recording& recording_for(const std::vector<std::uint8_t>& key);
  void record(Recording& recording);

  std::span<Command> commands_;
  CUstream capture_stream_;
  Memory memory_;
  /// Since the last fresh start.
  std::int64_t runs_ = 0;
  std::vector<bool> in_graph_;
  std::vector<Watch> watches_;
  /// The most recently used comes first.
  std::list<Recording> recordings_;
};

}  // namespace treadle::cuda
