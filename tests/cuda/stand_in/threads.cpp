// Runs a grid, with a fiber for each thread of a block. Each warp runs as far ahead of the others as it can, and the
// order of warps and of blocks varies, so that a missing barrier gives a wrong answer.

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <span>

#include "stand_in.hpp"

namespace stand_in {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;
constexpr std::size_t kStackBytes = 64 << 10;

enum class State : unsigned char { AtWarp, AtBlock, Done };

/// For the compiler's own jumps. Unlike swapcontext they make no system call, and unlike longjmp they may change stacks
/// under a sanitizer or _FORTIFY_SOURCE.
using Place = void* [5];

[[noreturn, gnu::noinline]] void jump_to(Place& place) { __builtin_longjmp(place, 1); }

struct Fiber {
  Place resume;
  bool started;
  State state;
  unsigned long long offered;
};

// The driver's lock is held while a grid runs.
Fiber fibers[kMostThreads];
Place scheduler;
Thread thread;
const Entry* kernel;
void** arguments;

void suspend(State state) {
  Fiber& fiber = fibers[thread.index.x];
  fiber.state = state;
  if (__builtin_setjmp(fiber.resume) == 0) jump_to(scheduler);
}

void run_kernels_for_ever() {
  for (;;) {
    kernel->run(arguments, &thread);
    suspend(State::Done);
  }
}

void start_fiber() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, run_kernels_for_ever, 0);
  fibers[thread.index.x].started = true;
  setcontext(&context);
}

void resume_running_thread() {
  if (__builtin_setjmp(scheduler) != 0) return;
  if (!fibers[thread.index.x].started) start_fiber();
  jump_to(fibers[thread.index.x].resume);
}

unsigned long long exchange(unsigned long long value, unsigned lane) {
  fibers[thread.index.x].offered = value;
  suspend(State::AtWarp);
  const unsigned long long received = fibers[thread.index.x / kWarp * kWarp + lane].offered;
  suspend(State::AtWarp);
  return received;
}

/// Whether the threads wait at `barrier`, as all must if any does.
bool all_wait(std::span<const Fiber> group, State barrier) {
  const auto waiting = static_cast<std::size_t>(std::ranges::count(group, barrier, &Fiber::state));
  require(waiting == 0 || waiting == group.size(), "only some threads reached a barrier or a shuffle");
  return waiting > 0;
}

void run_block(unsigned threads) {
  const unsigned warps = threads / kWarp;
  do {
    for (unsigned turn = 0; turn < warps; ++turn) {
      const unsigned first = kWarp * (thread.block.x % 2 == 0 ? turn : warps - 1 - turn);
      do {
        for (thread.index.x = first; thread.index.x < first + kWarp; ++thread.index.x) resume_running_thread();
      } while (all_wait({fibers + first, kWarp}, State::AtWarp));
    }
  } while (all_wait({fibers, threads}, State::AtBlock));
}

}  // namespace

void run_grid(const Entry& entry, void** parameters, unsigned blocks, unsigned threads) {
  require(threads % kWarp == 0 && threads <= kMostThreads, "a block is not a few whole warps");
  kernel = &entry;
  arguments = parameters;
  thread = {{0}, {0}, {threads}, [] { suspend(State::AtBlock); }, exchange};
  static unsigned launches = 0;
  const unsigned first = ++launches % blocks;
  for (unsigned turn = 0; turn < blocks; ++turn) {
    thread.block.x = (first + blocks - turn) % blocks;
    run_block(threads);
  }
}

}  // namespace stand_in
