#include "backends/cuda/replay.hpp"

#include <algorithm>

#include "core/diagnostics.hpp"
#include "treadle/error.hpp"

namespace treadle::cuda {
namespace {

/// Fewer commands than this are launched as quickly one by one.
constexpr std::size_t kFewestCommands = 3;
constexpr int kRunsBeforeCapture = 2;
constexpr std::size_t kMostRecordings = 8;
constexpr std::size_t kMostArgumentSets = 6;
/// Addresses that took more runs than this to change so often only drift, as from one epoch to the next.
constexpr std::int64_t kRunsOfChange = 200;

template <auto Destroy>
struct Destroyer {
  void operator()(auto* handle) const {
    if (!is_forked()) (driver().*Destroy)(handle);
  }
};

}  // namespace

/// Consecutive commands, captured as a graph.
class Replay::Segment {
 public:
  Segment(std::span<Command> commands, CUstream stream) : commands_(commands) {
    check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), "begin a capture");
    try {
      for (Command& command : commands) {
        command.issue(stream);
        if (command.is_kernel())
          kernels_.push_back({&command, last_node(stream), command.words, command.blocks, command.threads});
      }
    } catch (...) {
      end_capture(stream);
      throw;
    }
    check(end_capture(stream), "end a capture");
    CUgraphExec executable = nullptr;
    check(driver().cuGraphInstantiate(&executable, graph_.get(), 0), "instantiate a graph");
    executable_.reset(executable);
    ++counters().captures;
  }

  std::span<Command> commands() const { return commands_; }

  void launch() {
    for (auto& [command, node, words, blocks, threads] : kernels_) {
      if (words == command->words && blocks == command->blocks && threads == command->threads) continue;
      const CUDA_KERNEL_NODE_PARAMS launch = command->launch_parameters(parameters_);
      check(driver().cuGraphExecKernelNodeSetParams(executable_.get(), node, &launch), "update a graph");
      words = command->words;
      blocks = command->blocks;
      threads = command->threads;
    }
    check(driver().cuGraphLaunch(executable_.get(), kStream), "launch a graph");
    ++counters().launches;
    ++counters().graph_launches;
  }

 private:
  struct KernelNode {
    Command* command;
    CUgraphNode node;
    /// What the graph has now.
    std::vector<Word> words;
    std::int64_t blocks;
    unsigned threads;
  };

  static CUgraphNode last_node(CUstream stream) {
    CUstreamCaptureStatus status{};
    const CUgraphNode* nodes = nullptr;
    const CUgraphEdgeData* edges = nullptr;
    std::size_t count = 0;
    check(driver().cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count), "read a capture");
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE || count != 1) {
      check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "capture a kernel");
    }
    return nodes[0];
  }

  CUresult end_capture(CUstream stream) {
    CUgraph graph = nullptr;
    const CUresult result = driver().cuStreamEndCapture(stream, &graph);
    graph_.reset(graph);
    return result;
  }

  std::span<Command> commands_;
  std::vector<KernelNode> kernels_;
  std::vector<void*> parameters_;
  /// Owns the nodes by which the executable's kernels are named.
  std::unique_ptr<CUgraph_st, Destroyer<&Driver::cuGraphDestroy>> graph_;
  std::unique_ptr<CUgraphExec_st, Destroyer<&Driver::cuGraphExecDestroy>> executable_;
};

struct Replay::Recording {
  std::vector<std::uint8_t> key;
  std::int64_t runs = 0;
  std::vector<Segment> segments;
};

Replay::Replay(std::span<Command> commands, CUstream capture_stream)
    : commands_(commands), capture_stream_(capture_stream) {
  start_afresh();
}

Replay::~Replay() = default;

void Replay::start_afresh() {
  runs_ = 0;
  recordings_.clear();
  watches_.clear();
  in_graph_.clear();
  for (std::size_t i = 0; i < commands_.size(); ++i) {
    in_graph_.push_back(commands_[i].capturable);
    if (commands_[i].capturable && !commands_[i].is_kernel()) watches_.push_back({i, {}});
  }
}

void Replay::leave_out(std::size_t command) {
  if (!in_graph_[command]) return;
  in_graph_[command] = false;
  recordings_.clear();
}

std::vector<std::uint8_t> Replay::classify() {
  std::vector<std::uint8_t> key;
  key.reserve(watches_.size());
  for (auto& [command, seen] : watches_) {
    if (!in_graph_[command]) continue;
    const std::vector<Word>& words = commands_[command].words;
    const auto place = static_cast<std::size_t>(std::ranges::find(seen, words) - seen.begin());
    if (place == kMostArgumentSets && runs_ > kRunsOfChange) {
      start_afresh();
      return classify();
    }
    if (place == kMostArgumentSets) {
      leave_out(command);
      continue;
    }
    if (place == seen.size()) seen.push_back(words);
    key.push_back(static_cast<std::uint8_t>(place));
  }
  return key;
}

Replay::Recording& Replay::recording_for(const std::vector<std::uint8_t>& key) {
  if (const auto known = std::ranges::find(recordings_, key, &Recording::key); known != recordings_.end()) {
    recordings_.splice(recordings_.begin(), recordings_, known);
  } else {
    if (recordings_.size() == kMostRecordings) recordings_.pop_back();
    recordings_.emplace_front().key = key;
  }
  return recordings_.front();
}

void Replay::record(Recording& recording) {
  try {
    for (std::size_t first = 0, last = 0; first < commands_.size(); first = last + 1) {
      for (last = first; last < commands_.size() && in_graph_[last];) ++last;
      if (last - first < kFewestCommands) continue;
      recording.segments.emplace_back(commands_.subspan(first, last - first), capture_stream_);
    }
  } catch (const Error& error) {
    // A capture runs nothing, so the commands can still be issued one by one, which reports any real fault.
    ++counters().failed_captures;
    if (debug_level() >= 1) debug_print(std::string("cuda: running without a graph: ") + error.what());
  }
}

void Replay::issue(Memory memory) {
  if (std::exchange(memory_, memory) != memory) start_afresh();
  ++runs_;
  Recording& recording = recording_for(classify());
  if (recording.runs++ == kRunsBeforeCapture) record(recording);

  Command* next = commands_.data();
  const auto issue_up_to = [&](const Command* end) {
    for (; next != end; ++next) next->issue(kStream);
  };
  for (Segment& segment : recording.segments) {
    issue_up_to(segment.commands().data());
    segment.launch();
    next += segment.commands().size();
  }
  issue_up_to(commands_.data() + commands_.size());
}

}  // namespace treadle::cuda
