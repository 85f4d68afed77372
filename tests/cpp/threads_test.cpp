#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <random>
#include <semaphore>
#include <thread>

#include "treadle/memory.hpp"
#include "treadle/ops.hpp"

namespace treadle {
namespace {

TEST(Threads, WritesToDifferentRowsAllLandBesideReaders) {
  constexpr int64_t kWriters = 4;
  constexpr int64_t kSteps = 300;
  const Tensor x = zeros({kWriters, 16}, {.dtype = DType::Int32});
  const auto write = [&x](int64_t row) {
    std::mt19937 choices(row);
    const Tensor own = unsqueeze(arange(kWriters) == row, 1);
    for (int64_t step = 0; step < kSteps; ++step) {
      switch (choices() % 3) {
        case 0: select(x, 0, row) += 1; break;
        case 1: select(view_dtype(x, DType::UInt32), 0, row).fill_(step + 1); break;
        default: x.update_([&](const Tensor& all) { return where(own, all + 1, all); });
      }
    }
  };
  const std::jthread reader([&x](const std::stop_token& stop) {
    for (int last = 0; !stop.stop_requested();) {
      const int seen = amin(clone(x)).item<int>();
      EXPECT_GE(seen, std::exchange(last, seen));
    }
  });
  {
    std::vector<std::jthread> writers;
    writers.reserve(kWriters);
    for (int64_t row = 1; row < kWriters; ++row) writers.emplace_back(write, row);
    write(0);
  }
  EXPECT_TRUE(equal(x, full_like(x, kSteps)));
}

TEST(Threads, MemoryIsSharedBesideAWriter) {
  constexpr int kSteps = 1000;
  const Tensor x = zeros({2}, {.dtype = DType::Int32});
  int shares = 0;
  {
    const std::jthread sharer([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++shares) EXPECT_NE(share_memory(x), nullptr);
    });
    for (int step = 0; step < kSteps; ++step) select(x, 0, 1) += 1;
  }
  EXPECT_EQ(x.to_vector<int>(), (std::vector{0, kSteps})) << "beside " << shares << " shares";
}

TEST(Threads, AForkedChildWritesToATensorThatAnotherThreadWasWriting) {
  const Tensor x = zeros({2});
  std::binary_semaphore is_writing(0);
  std::binary_semaphore has_forked(0);
  const std::jthread writer([&] {
    x.update_([&](const Tensor& before) {
      is_writing.release();
      has_forked.acquire();
      return before + 1;
    });
  });
  is_writing.acquire();
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(sum(x.fill_(2)).item<int>() == 4 ? 0 : 1);
  }
  has_forked.release();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace treadle
