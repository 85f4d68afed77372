// ArgSort and SearchSorted.

#include <array>
#include <bit>
#include <limits>

#include "backends/cpu/parallel.hpp"
#include "backends/cpu/task.hpp"
#include "core/base.hpp"
#include "core/element.hpp"

namespace treadle::cpu {
namespace {

template <class T>
using KeyOf = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

/// An unsigned integer that has the order of `value`, with NaN last and the two zeros equal.
template <class T>
KeyOf<T> key_of(T value) {
  using Key = KeyOf<T>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (std::is_integral_v<T>) {
    return static_cast<Key>(value) ^ kSign;
  } else {
    const auto bits = std::bit_cast<Key>(value + T{0});
    const Key if_negative = Key{0} - (bits >> (8 * sizeof(Key) - 1));
    return (bits ^ (if_negative | kSign)) | (Key{0} - Key{value != value});
  }
}

template <class Key>
struct Entry {
  Key key;
  std::uint32_t position;

  bool operator<(const Entry& other) const { return key != other.key ? key < other.key : position < other.position; }
};

template <class Key>
void insertion_sort(Entry<Key>* entries, std::size_t count) {
  for (std::size_t i = 1; i < count; ++i) {
    const Entry<Key> entry = entries[i];
    std::size_t place = i;
    for (; place > 0 && entry.key < entries[place - 1].key; --place) entries[place] = entries[place - 1];
    entries[place] = entry;
  }
}

/// A stable sort by key. It deals the entries into buckets that divide the range of their keys evenly, and sorts each
/// large bucket the same way. Every level consumes at least five bits of the key.
template <class Key>
void bucket_sort(Entry<Key>* entries, Entry<Key>* spare, std::size_t count) {
  constexpr std::size_t kFew = 16;
  constexpr int kMostBits = 11;
  if (count <= kFew) {
    insertion_sort(entries, count);
    return;
  }
  Key low = entries[0].key;
  Key high = low;
  for (std::size_t i = 1; i < count; ++i) {
    low = std::min(low, entries[i].key);
    high = std::max(high, entries[i].key);
  }
  if (low == high) return;
  const int bits = std::min<int>(std::bit_width(count) + 1, kMostBits);
  const int shift = std::max<int>(std::bit_width<Key>(high - low), bits) - bits;
  const std::size_t buckets = static_cast<std::size_t>((high - low) >> shift) + 1;

  std::array<std::uint32_t, std::size_t{1} << kMostBits> ends;
  std::fill_n(ends.begin(), buckets, 0);
  for (std::size_t i = 0; i < count; ++i) ++ends[(entries[i].key - low) >> shift];
  std::uint32_t start = 0;
  std::uint32_t fullest = 0;
  for (std::size_t bucket = 0; bucket < buckets; ++bucket) {
    fullest = std::max(fullest, ends[bucket]);
    start += std::exchange(ends[bucket], start);
  }
  for (std::size_t i = 0; i < count; ++i) spare[ends[(entries[i].key - low) >> shift]++] = entries[i];
  std::copy_n(spare, count, entries);
  if (shift == 0) return;

  start = 0;
  for (std::size_t bucket = 0; bucket < buckets && fullest > kFew; start = ends[bucket++]) {
    if (ends[bucket] - start > kFew) bucket_sort(entries + start, spare, ends[bucket] - start);
  }
  insertion_sort(entries, count);  // all the small buckets in one pass
}

template <class T>
class ArgSortTask final : public Task {
 public:
  ArgSortTask(const ir::Graph& graph, ir::NodeId id)
      : input_(graph[id].operands[0]),
        id_(id),
        rows_(graph[id].shape[0]),
        length_(graph[id].shape[1]),
        wanted_(graph[id].attributes[1]),
        reversal_(graph[id].attributes[0] ? ~Key{0} : 0),
        selects_(wanted_ * kSelectionRatio <= length_),
        room_(selects_ ? 2 * wanted_ + kBlock : 2 * length_),
        parts_(threads_for(rows_, rows_ * length_ * (selects_ ? 1 : 8))) {}

  std::size_t workspace_bytes() const override { return parts_ * part_bytes(); }

  void run(const Frame& frame) const override {
    const T* input = frame.operand<T>(input_);
    auto* result = frame.result<int64_t>(id_);
    parallel_for(rows_, parts_, [&](int64_t first, int64_t last, int part) {
      auto* entries = reinterpret_cast<Entry<Key>*>(frame.workspace + part * part_bytes());
      for (int64_t row = first; row < last; ++row) {
        if (selects_) {
          select_leading(input + row * length_, entries);
        } else {
          sort_all(input + row * length_, entries);
        }
        for (int64_t i = 0; i < wanted_; ++i) result[row * length_ + i] = entries[i].position;
      }
    });
  }

 private:
  using Key = KeyOf<T>;
  /// A row this many times longer than what is wanted of it is not sorted whole.
  static constexpr int64_t kSelectionRatio = 32;
  static constexpr int64_t kBlock = 16;

  std::size_t part_bytes() const { return round_up(room_ * sizeof(Entry<Key>), 64); }
  Key key(T value) const { return key_of(value) ^ reversal_; }

  void sort_all(const T* row, Entry<Key>* entries) const {
    for (int64_t i = 0; i < length_; ++i) entries[i] = {key(row[i]), static_cast<std::uint32_t>(i)};
    bucket_sort(entries, entries + length_, length_);
  }

  /// Keeps the elements that beat the last of the best so far, and prunes them whenever they fill their room.
  void select_leading(const T* row, Entry<Key>* entries) const {
    for (int64_t i = 0; i < wanted_; ++i) entries[i] = {key(row[i]), static_cast<std::uint32_t>(i)};
    Key bar = std::max_element(entries, entries + wanted_)->key;
    int64_t count = wanted_;
    for (int64_t first = wanted_; first < length_; first += kBlock) {
      const int64_t last = std::min(first + kBlock, length_);
      if (last - first == kBlock && !any_beats(row + first, bar)) continue;
      for (int64_t i = first; i < last; ++i) {
        entries[count] = {key(row[i]), static_cast<std::uint32_t>(i)};
        count += entries[count].key < bar;
      }
      if (count > 2 * wanted_) {
        std::nth_element(entries, entries + wanted_ - 1, entries + count);
        bar = entries[wanted_ - 1].key;
        count = wanted_;
      }
    }
    std::sort(entries, entries + count);
  }

  bool any_beats(const T* block, Key bar) const {
    Key found = 0;
#pragma omp simd reduction(| : found)
    for (int64_t i = 0; i < kBlock; ++i) found |= Key{key(block[i]) < bar};
    return found != 0;
  }

  const ir::Use& input_;
  ir::NodeId id_;
  int64_t rows_;
  int64_t length_;
  int64_t wanted_;
  Key reversal_;
  bool selects_;
  /// The entries that one thread needs.
  int64_t room_;
  int parts_;
};

/// With `kUpper`, equal elements come before a value.
template <class T, bool kUpper>
class SearchSortedTask final : public Task {
 public:
  SearchSortedTask(const ir::Graph& graph, ir::NodeId id)
      : node_(graph[id]),
        id_(id),
        rows_(node_.shape[0]),
        length_(numel(node_.operands[0].shape()) / rows_),
        width_(node_.shape[1]) {}

  void run(const Frame& frame) const override {
    const T* sequences = frame.operand<T>(node_.operands[0]);
    const T* values = frame.operand<T>(node_.operands[1]);
    auto* result = frame.result<int64_t>(id_);
    const int64_t blocks = ceil_div(width_, kBlock);
    const int parts = threads_for(rows_ * blocks, rows_ * width_ * std::bit_width<std::uint64_t>(length_));
    parallel_for(rows_ * blocks, parts, [&](int64_t first, int64_t last, int /*part*/) {
      for (int64_t i = first; i < last; ++i) {
        const int64_t row = i / blocks;
        const int64_t column = i % blocks * kBlock;
        const int64_t start = row * width_ + column;
        search_block(sequences + row * length_, values + start, result + start, std::min(kBlock, width_ - column));
      }
    });
  }

 private:
  static constexpr int64_t kBlock = 32;

  static bool precedes(T element, T value) {
    if constexpr (kUpper) {
      return (element <= value) | (value != value);
    } else {
      return (element < value) | ((value != value) & (element == element));
    }
  }

  /// Bisects [first, first + span] for `count` values in step, without a branch, so that their loads overlap.
  static void bisect(const T* sequence, int64_t first, int64_t span, const T* values, int64_t* found, int64_t count) {
    std::fill_n(found, count, first);
    for (; span > 0; span /= 2) {
      const int64_t probe = span / 2;
      const int64_t jump = span - probe;
      for (int64_t i = 0; i < count; ++i) found[i] += jump & -int64_t{precedes(sequence[found[i] + probe], values[i])};
    }
  }

  /// Values in ascending order, which are common, need only the stretch between the first and the last of them.
  void search_block(const T* sequence, const T* values, int64_t* found, int64_t count) const {
    std::array<int64_t, 2> bounds{0, length_};
    const auto descends = [](T a, T b) { return !(a <= b); };
    if (count == kBlock && std::adjacent_find(values, values + count, descends) == values + count) {
      const std::array<T, 2> extremes{values[0], values[count - 1]};
      bisect(sequence, 0, length_, extremes.data(), bounds.data(), 2);
    }
    bisect(sequence, bounds[0], bounds[1] - bounds[0], values, found, count);
  }

  const ir::Node& node_;
  ir::NodeId id_;
  int64_t rows_;
  int64_t length_;
  int64_t width_;
};

}  // namespace

TaskPtr make_sorting_task(const ir::Graph& graph, ir::NodeId id) {
  const ir::Node& node = graph[id];
  return visit_arithmetic(node.operands[0].dtype, [&]<class T>(T) -> TaskPtr {
    if (node.prim == ir::Prim::ArgSort) return std::make_unique<ArgSortTask<T>>(graph, id);
    if (node.attributes[0]) return std::make_unique<SearchSortedTask<T, true>>(graph, id);
    return std::make_unique<SearchSortedTask<T, false>>(graph, id);
  });
}

}  // namespace treadle::cpu
