// ArgSort and SearchSorted.

#include <array>
#include <bit>
#include <cmath>
#include <numeric>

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
    return (bits ^ (if_negative | kSign)) | (Key{0} - Key{std::isnan(value)});
  }
}

template <class Key>
struct Entry {
  Key key;
  std::uint32_t position;

  bool operator<(const Entry& other) const { return key != other.key ? key < other.key : position < other.position; }
};

/// Puts `entry` among the sorted entries before `place`, after its equals. What was at `place` is lost.
template <class Key>
void insert(Entry<Key>* entries, std::size_t place, Entry<Key> entry) {
  for (; place > 0 && entry.key < entries[place - 1].key; --place) entries[place] = entries[place - 1];
  entries[place] = entry;
}

/// A stable sort by key. Three counting passes order the leading bits in which the keys differ, and the entries that
/// still tie are then sorted in the same way.
template <class Key>
void radix_sort(Entry<Key>* entries, Entry<Key>* spare, std::size_t count) {
  constexpr std::size_t kFew = 24;
  constexpr int kPasses = 3;
  constexpr int kWidestDigit = 11;
  if (count <= kFew) {
    for (std::size_t i = 1; i < count; ++i) insert(entries, i, entries[i]);
    return;
  }
  Key low = entries[0].key;
  Key high = low;
  for (std::size_t i = 1; i < count; ++i) {
    low = std::min(low, entries[i].key);
    high = std::max(high, entries[i].key);
  }
  const auto key_bits = static_cast<int>(std::bit_width<Key>(high - low));
  const int digit_bits = std::clamp(static_cast<int>(std::bit_width(count - 1)), 6, kWidestDigit);
  const int unsorted_bits = std::max(key_bits - kPasses * digit_bits, 0);
  const Key digits = Key{1} << digit_bits;

  Entry<Key>* from = entries;
  Entry<Key>* to = spare;
  for (int shift = unsorted_bits; shift < key_bits; shift += digit_bits) {
    const auto digit = [=](const Entry<Key>& entry) { return ((entry.key - low) >> shift) & (digits - 1); };
    std::array<std::uint32_t, std::size_t{1} << kWidestDigit> places;
    std::fill_n(places.begin(), digits, 0);
    for (std::size_t i = 0; i < count; ++i) ++places[digit(from[i])];
    std::exclusive_scan(places.begin(), places.begin() + digits, places.begin(), std::uint32_t{0});
    for (std::size_t i = 0; i < count; ++i) to[places[digit(from[i])]++] = from[i];
    std::swap(from, to);
  }
  if (from != entries) std::copy_n(from, count, entries);
  if (unsorted_bits == 0) return;

  const auto sorted_part = [&](std::size_t i) { return (entries[i].key - low) >> unsorted_bits; };
  for (std::size_t first = 0, last = 1; first < count; first = last++) {
    while (last < count && sorted_part(last) == sorted_part(first)) ++last;
    if (last - first > 1) radix_sort(entries + first, spare, last - first);
  }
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
        method_(choose_method()),
        parts_(threads_for(rows_, rows_ * (length_ + 8 * wanted_))) {}

  std::size_t workspace_bytes() const override { return parts_ * part_bytes(); }

  void run(const Frame& frame) const override {
    const T* input = frame.operand<T>(input_);
    auto* result = frame.result<int64_t>(id_);
    parallel_for(rows_, parts_, [&](int64_t first, int64_t last, int part) {
      auto* entries = reinterpret_cast<Entry<Key>*>(frame.workspace + part * part_bytes());
      for (int64_t row = first; row < last; ++row) {
        (this->*method_)(input + row * length_, entries);
        for (int64_t i = 0; i < wanted_; ++i) result[row * length_ + i] = entries[i].position;
      }
    });
  }

 private:
  using Key = KeyOf<T>;
  /// Leaves the wanted entries of a row, in order, at the start of `entries`.
  using Method = void (ArgSortTask::*)(const T* row, Entry<Key>* entries) const;
  static constexpr int64_t kBlock = 16;

  Method choose_method() const {
    if (wanted_ <= 8) return &ArgSortTask::keep_best_in_order;
    return wanted_ * 64 <= length_ ? &ArgSortTask::keep_best_and_prune : &ArgSortTask::sort_all;
  }
  std::size_t part_bytes() const {
    const int64_t entries = method_ == &ArgSortTask::sort_all ? 2 * length_ : 2 * wanted_ + kBlock;
    return round_up(entries * sizeof(Entry<Key>), 64);
  }
  Key key(T value) const { return key_of(value) ^ reversal_; }
  Entry<Key> entry(const T* row, int64_t i) const { return {key(row[i]), static_cast<std::uint32_t>(i)}; }

  void sort_all(const T* row, Entry<Key>* entries) const {
    for (int64_t i = 0, length = length_; i < length; ++i) entries[i] = entry(row, i);
    radix_sort(entries, entries + length_, length_);
  }

  void keep_best_in_order(const T* row, Entry<Key>* entries) const {
    for (int64_t i = 0; i < wanted_; ++i) insert(entries, i, entry(row, i));
    const Key& bar = entries[wanted_ - 1].key;
    for_promising_blocks(row, bar, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        if (key(row[i]) < bar) insert(entries, wanted_ - 1, entry(row, i));
      }
    });
  }

  /// Collects the elements that beat the last of the best so far, and prunes them whenever they have doubled.
  void keep_best_and_prune(const T* row, Entry<Key>* entries) const {
    for (int64_t i = 0; i < wanted_; ++i) entries[i] = entry(row, i);
    Key bar = std::max_element(entries, entries + wanted_)->key;
    int64_t count = wanted_;
    for_promising_blocks(row, bar, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        entries[count] = entry(row, i);
        count += entries[count].key < bar;
      }
      if (count <= 2 * wanted_) return;
      std::nth_element(entries, entries + wanted_ - 1, entries + count);
      bar = entries[wanted_ - 1].key;
      count = wanted_;
    });
    std::sort(entries, entries + count);
  }

  /// Visits the rest of a row in blocks, skipping those where nothing beats `bar`, which `visit` may lower.
  template <class Visit>
  void for_promising_blocks(const T* row, const Key& bar, const Visit& visit) const {
    int64_t first = wanted_;
    for (; first + kBlock <= length_; first += kBlock) {
      Key found = 0;
#pragma omp simd reduction(| : found)
      for (int64_t i = 0; i < kBlock; ++i) found |= Key{key(row[first + i]) < bar};
      if (found) visit(first, first + kBlock);
    }
    visit(first, length_);
  }

  const ir::Use& input_;
  ir::NodeId id_;
  int64_t rows_;
  int64_t length_;
  int64_t wanted_;
  Key reversal_;
  Method method_;
  int parts_;
};

/// Sorts a few long rows, each with all the threads. One pass deals a row out by its leading bits, into buckets that
/// fit the cache.
template <class T>
class LongSortTask final : public Task {
 public:
  static bool suits(const ir::Node& node) {
    return node.shape[1] >= (1 << 16) && node.attributes[1] * 64 > node.shape[1] && node.shape[0] < 4 * num_threads();
  }

  LongSortTask(const ir::Graph& graph, ir::NodeId id)
      : input_(graph[id].operands[0]),
        id_(id),
        rows_(graph[id].shape[0]),
        length_(graph[id].shape[1]),
        reversal_(graph[id].attributes[0] ? ~Key{0} : 0),
        parts_(threads_for(length_ / kBuckets, length_)) {}

  std::size_t workspace_bytes() const override { return 2 * length_ * sizeof(Entry<Key>) + parts_ * sizeof(Tally); }

  void run(const Frame& frame) const override {
    auto* entries = reinterpret_cast<Entry<Key>*>(frame.workspace);
    const std::span tallies(reinterpret_cast<Tally*>(entries + 2 * length_), parts_);
    for (int64_t row = 0; row < rows_; ++row) {
      int64_t* result = frame.result<int64_t>(id_) + row * length_;
      deal(frame.operand<T>(input_) + row * length_, /*keys=*/result, tallies, entries);
      const auto& ends = tallies.back().places;
      // A thread takes the buckets that start in its part.
      parallel_for(length_, parts_, [&](int64_t first, int64_t last, int /*part*/) {
        Entry<Key>* spare = nullptr;
        for (int64_t bucket = 0, start = 0; bucket < kBuckets && start < last; start = ends[bucket++]) {
          if (start < first) continue;
          if (!spare) spare = entries + length_ + start;
          radix_sort(entries + start, spare, ends[bucket] - start);
          for (int64_t i = start; i < ends[bucket]; ++i) result[i] = entries[i].position;
        }
      });
    }
  }

 private:
  using Key = KeyOf<T>;
  static constexpr int kBucketBits = 9;
  static constexpr int64_t kBuckets = 1 << kBucketBits;

  /// Of one thread's part of a row.
  struct Tally {
    Key low;
    Key high;
    std::array<std::uint32_t, kBuckets> places;
  };

  /// Leaves the end of each bucket in the last tally. The row is read once, since another library may share it.
  void deal(const T* row, int64_t* keys, std::span<Tally> tallies, Entry<Key>* entries) const {
    parallel_for(length_, parts_, [&](int64_t first, int64_t last, int part) {
      Key low = ~Key{0};
      Key high = 0;
      for (int64_t i = first; i < last; ++i) {
        const Key key = key_of(row[i]) ^ reversal_;
        low = std::min(low, key);
        high = std::max(high, key);
        keys[i] = static_cast<int64_t>(key);
      }
      tallies[part] = {low, high, {}};
    });
    const Key low = std::ranges::min_element(tallies, {}, &Tally::low)->low;
    const Key high = std::ranges::max_element(tallies, {}, &Tally::high)->high;
    const int shift = std::max(static_cast<int>(std::bit_width<Key>(high - low)) - kBucketBits, 0);
    const auto for_each_entry = [&](const auto& visit) {
      parallel_for(length_, parts_, [&, low, shift](int64_t first, int64_t last, int part) {
        for (int64_t i = first; i < last; ++i) {
          const Entry<Key> entry{static_cast<Key>(keys[i]), static_cast<std::uint32_t>(i)};
          visit(entry, tallies[part].places[(entry.key - low) >> shift]);
        }
      });
    };
    for_each_entry([](Entry<Key> /*entry*/, std::uint32_t& count) { ++count; });
    for (std::uint32_t bucket = 0, next = 0; bucket < kBuckets; ++bucket) {
      for (Tally& tally : tallies) next += std::exchange(tally.places[bucket], next);
    }
    for_each_entry([entries](Entry<Key> entry, std::uint32_t& place) { entries[place++] = entry; });
  }

  const ir::Use& input_;
  ir::NodeId id_;
  int64_t rows_;
  int64_t length_;
  Key reversal_;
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
    const bool value_is_nan = std::isnan(value);
    const bool element_is_number = !std::isnan(element);
    return kUpper ? (element <= value) | value_is_nan : (element < value) | (value_is_nan & element_is_number);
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
    if (node.prim == ir::Prim::ArgSort && LongSortTask<T>::suits(node))
      return std::make_unique<LongSortTask<T>>(graph, id);
    if (node.prim == ir::Prim::ArgSort) return std::make_unique<ArgSortTask<T>>(graph, id);
    if (node.attributes[0]) return std::make_unique<SearchSortedTask<T, true>>(graph, id);
    return std::make_unique<SearchSortedTask<T, false>>(graph, id);
  });
}

}  // namespace treadle::cpu
