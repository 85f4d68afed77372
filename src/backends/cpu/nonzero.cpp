// Nonzero. Each thread counts its own part of the flags, and then knows where their positions go.

#include <cstring>
#include <numeric>

#include "backends/cpu/parallel.hpp"
#include "backends/cpu/task.hpp"

namespace treadle::cpu {
namespace {

class NonzeroTask final : public Task {
 public:
  NonzeroTask(const ir::Node& node, ir::NodeId id)
      : flags_(node.operands[0]),
        id_(id),
        length_(numel(flags_.shape())),
        count_(numel(node.shape)),
        threads_(threads_for(length_, length_ / 4)) {}

  std::size_t workspace_bytes() const override { return threads_ * sizeof(int64_t); }

  void run(const Frame& frame) const override {
    const auto* flags = frame.operand<std::uint8_t>(flags_);
    auto* positions = frame.result<int64_t>(id_);
    const std::span ends(reinterpret_cast<int64_t*>(frame.workspace), threads_);
    parallel_for(length_, threads_,
                 [&](int64_t first, int64_t last, int part) { ends[part] = count(flags, first, last); });
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
    parallel_for(length_, threads_, [&](int64_t first, int64_t last, int part) {
      // Flags that another library shares may have changed since they were counted.
      const int64_t end = part + 1 == threads_ ? count_ : std::min(ends[part], count_);
      int64_t next = std::min(part == 0 ? 0 : ends[part - 1], end);
      for (int64_t i = first; i < last && next < end;) {
        const int64_t stop = i + std::min({kWord, last - i, end - next});
        if (stop - i == kWord && word_at(flags + i) == 0) i = stop;
        for (; i < stop; ++i) {
          positions[next] = i;
          next += flags[i] != 0;
        }
      }
      std::fill(positions + next, positions + end, 0);
    });
  }

 private:
  static constexpr int64_t kWord = sizeof(std::uint64_t);

  static std::uint64_t word_at(const std::uint8_t* flags) {
    std::uint64_t word = 0;
    std::memcpy(&word, flags, kWord);
    return word;
  }

  static int64_t count(const std::uint8_t* flags, int64_t first, int64_t last) {
    int64_t total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t i = first; i < last; ++i) total += flags[i] != 0;
    return total;
  }

  const ir::Use& flags_;
  ir::NodeId id_;
  int64_t length_;
  int64_t count_;
  int threads_;
};

}  // namespace

TaskPtr make_nonzero_task(const ir::Graph& graph, ir::NodeId id) {
  return std::make_unique<NonzeroTask>(graph[id], id);
}

}  // namespace treadle::cpu
