#pragma once

#include <list>

#include "engine/bounded_cache.hpp"
#include "engine/planner.hpp"
#include "engine/recording.hpp"

namespace treadle::engine {

/// A batch's executables. A large one is a *draft* until its recording comes again. One that differs from a draft only
/// in a few sizes, as each token of a language model does, takes that over and binds only the steps that changed.
class Executables {
 public:
  Executables();

  /// Null if the recording has to be bound. `key` is its key, here and below.
  Compiled* find(std::span<const ir::Word> key);
  Compiled& bind(Backend& backend, const Recording& recording, std::span<const ir::Word> key);

 private:
  struct Draft {
    std::vector<ir::Word> key;
    Compiled compiled;
  };

  Compiled& keep(std::list<Draft>::iterator draft);
  Compiled* resize_draft(const Recording& recording, std::span<const ir::Word> key);

  BoundedCache<Compiled> kept_;
  /// The latest first.
  std::list<Draft> drafts_;
};

}  // namespace treadle::engine
