#pragma once

#include <algorithm>
#include <list>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/graph.hpp"

namespace treadle::engine {

/// A cache keyed by words, which are compared in full. The least recently used entries make room for new ones.
template <class Value>
class BoundedCache {
 public:
  using Key = std::span<const ir::Word>;

  BoundedCache(std::size_t most_entries, std::size_t most_words)
      : most_entries_(most_entries), most_words_(most_words) {}

  Value* find(Key key) {
    if (!entries_.empty() && Equal()(entries_.front().key, key)) return &entries_.front().value;
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &entries_.front().value;
  }

  Value& insert(Key key, Value value) {
    while (!entries_.empty() && (entries_.size() >= most_entries_ || words_ + key.size() > most_words_)) {
      words_ -= entries_.back().key.size();
      index_.erase(entries_.back().key);
      entries_.pop_back();
    }
    entries_.push_front({{key.begin(), key.end()}, std::move(value)});
    index_.emplace(entries_.front().key, entries_.begin());
    words_ += key.size();
    return entries_.front().value;
  }

 private:
  struct Entry {
    std::vector<ir::Word> key;
    Value value;
  };
  struct Hash {
    std::size_t operator()(Key key) const {
      return std::hash<std::string_view>()({reinterpret_cast<const char*>(key.data()), key.size_bytes()});
    }
  };
  struct Equal {
    bool operator()(Key a, Key b) const { return a.size() == b.size() && std::equal(a.begin(), a.end(), b.begin()); }
  };

  std::size_t most_entries_;
  std::size_t most_words_;
  std::size_t words_ = 0;
  /// The most recently used first.
  std::list<Entry> entries_;
  std::unordered_map<Key, typename std::list<Entry>::iterator, Hash, Equal> index_;
};

}  // namespace treadle::engine
