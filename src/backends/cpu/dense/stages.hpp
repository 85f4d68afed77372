#pragma once

#include <atomic>

#include "backends/cpu/dense/axis.hpp"
#include "backends/cpu/dense/blocking.hpp"

namespace treadle::cpu {

/// What threads share that work on one product. Each draws the next stage as it finishes the
/// last, so that none waits long for a core that is slower or busier.
struct alignas(64) Tickets {
  int threads = 1;
  std::atomic<int64_t> drawn{0};
  std::atomic<int64_t> done{0};
};

/// One thread's way through the stages of all the blocks. A stage is a few rows of `a`, the same whoever draws it.
class Stages {
 public:
  Stages(int64_t rows, Tickets& tickets)
      : rows_(rows),
        tickets_(tickets),
        // The last ones are short, so that the threads end together.
        long_(tickets.threads == 1 ? ceil_div(rows, kStagedRows)
                                   : std::max<int64_t>(rows / kStagedRows - 2 * tickets.threads, 0)),
        count_(long_ + ceil_div(std::max<int64_t>(rows - long_ * kStagedRows, 0), kShortRows)) {
    draw();
  }

  void draw() { ticket_ = tickets_.drawn.fetch_add(1, std::memory_order_relaxed); }
  /// Of the stage that was drawn last.
  int64_t block() const { return ticket_ / count_; }
  Span rows() const { return {start_of(ticket_ % count_), start_of(ticket_ % count_ + 1)}; }

  /// A block adds to what the earlier ones wrote.
  void wait_for_earlier_blocks() const {
    for (int64_t done = tickets_.done; done < block() * count_; done = tickets_.done) tickets_.done.wait(done);
  }
  void count_done() const {
    if (++tickets_.done % count_ == 0) tickets_.done.notify_all();
  }

 private:
  static constexpr int64_t kShortRows = 16;

  int64_t start_of(int64_t stage) const {
    return std::min(rows_, std::min(stage, long_) * (kStagedRows - kShortRows) + stage * kShortRows);
  }

  int64_t rows_;
  Tickets& tickets_;
  int64_t long_;
  int64_t count_;
  int64_t ticket_ = 0;
};

}  // namespace treadle::cpu
