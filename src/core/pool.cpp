#include <array>
#include <new>

#include "treadle/detail/ref.hpp"

namespace treadle::detail {
namespace {

constexpr std::size_t kGranule = 32;
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kLargestBlock = 0;
#else
constexpr std::size_t kLargestBlock = 768;
#endif
constexpr std::uint32_t kBlocksKept = 8192;

struct Block {
  Block* next;
};

struct FreeList {
  Block* head;
  /// How many more blocks the list takes: none before the thread has registered its clean-up, or after that has run.
  std::uint32_t room;
};

using FreeLists = std::array<FreeList, kLargestBlock / kGranule + 1>;

thread_local constinit FreeLists free_lists{};

// In a shared library, each use of a thread's own variable is a call. The thread that loaded this one is spared it.
const void* const loading_thread = __builtin_thread_pointer();
constinit FreeLists loading_threads_lists = [] {
  FreeLists lists{};
  lists.fill({nullptr, kBlocksKept});
  return lists;
}();

FreeLists& own_lists() { return __builtin_thread_pointer() == loading_thread ? loading_threads_lists : free_lists; }

struct CleanUp {
  CleanUp() {
    for (FreeList& list : free_lists) list.room = kBlocksKept;
  }
  ~CleanUp() {
    for (FreeList& list : free_lists) {
      while (list.head) ::operator delete(std::exchange(list.head, list.head->next));
      list.room = 0;
    }
  }
};

constexpr std::size_t size_class(std::size_t bytes) { return (bytes + kGranule - 1) / kGranule; }

[[gnu::noinline]] void* new_block(std::size_t bytes) {
  thread_local const CleanUp clean_up;
  return ::operator new(size_class(bytes) * kGranule);
}

}  // namespace

void* Counted::operator new(std::size_t bytes) {  // NOLINT(misc-new-delete-overloads): see the declaration
  if (bytes <= kLargestBlock) {
    FreeList& list = own_lists()[size_class(bytes)];
    if (list.head) {
      ++list.room;
      return std::exchange(list.head, list.head->next);
    }
  }
  return new_block(bytes);
}

void Counted::operator delete(void* block, std::size_t bytes) noexcept {
  if (bytes <= kLargestBlock) {
    FreeList& list = own_lists()[size_class(bytes)];
    if (list.room > 0) {
      --list.room;
      list.head = ::new (block) Block{list.head};
      return;
    }
  }
  ::operator delete(block);
}

}  // namespace treadle::detail
