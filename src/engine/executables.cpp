#include "engine/executables.hpp"

#include "engine/resizable.hpp"

namespace treadle::engine {
namespace {

constexpr std::size_t kMostExecutables = 512;
constexpr std::size_t kMostKeyWords = 1 << 19;
/// A smaller batch is quick to bind, and likely to come again.
constexpr std::size_t kShortestDraft = 2048;
constexpr std::size_t kMostDrafts = 8;

bool changes_most_results(const Recording& recording, const std::vector<bool>& is_changed) {
  int64_t lead = 0;
  for (ir::NodeId id = 0; id < std::ssize(is_changed); ++id) {
    if (recording.prim_of(id) != ir::Prim::Input) lead += is_changed[id] ? 1 : -1;
  }
  return lead > 0;
}

}  // namespace

Executables::Executables() : kept_(kMostExecutables, kMostKeyWords) {}

Compiled* Executables::find(std::span<const ir::Word> key) {
  if (Compiled* known = kept_.find(key)) return known;
  const auto draft = std::ranges::find_if(drafts_, [&](const Draft& old) { return std::ranges::equal(old.key, key); });
  return draft == drafts_.end() ? nullptr : &keep(draft);
}

Compiled& Executables::keep(std::list<Draft>::iterator draft) {
  Compiled& kept = kept_.insert(draft->key, std::move(draft->compiled));
  drafts_.erase(draft);
  return kept;
}

Compiled* Executables::resize_draft(const Recording& recording, std::span<const ir::Word> key) {
  for (auto draft = drafts_.begin(); draft != drafts_.end(); ++draft) {
    const std::vector<bool> is_changed = recording.resized_since(draft->key);
    // A new batch size changes most results, and the old one is likely to come again.
    if (is_changed.empty() || changes_most_results(recording, is_changed)) continue;
    // It is out of the list while it is neither the old executable nor the new one.
    std::list<Draft> taken;
    taken.splice(taken.begin(), drafts_, draft);
    Compiled& compiled = draft->compiled;
    auto& executable = static_cast<Resizable&>(*compiled.executable);
    recording.decode_again(executable.graph(), is_changed);
    if (plan_for(executable.graph()) != compiled.plan || !executable.resize(*compiled.plan, is_changed)) return nullptr;
    compiled.profiled = nullptr;
    std::ranges::copy(key, draft->key.begin());
    drafts_.splice(drafts_.begin(), taken);
    return &compiled;
  }
  return nullptr;
}

Compiled& Executables::bind(Backend& backend, const Recording& recording, std::span<const ir::Word> key) {
  if (Compiled* resized = resize_draft(recording, key)) return *resized;
  Compiled compiled = compile(backend, recording.decode());
  if (key.size() < kShortestDraft || !dynamic_cast<Resizable*>(compiled.executable.get()))
    return kept_.insert(key, std::move(compiled));
  if (drafts_.size() == kMostDrafts) keep(std::prev(drafts_.end()));
  return drafts_.emplace_front(Draft{{key.begin(), key.end()}, std::move(compiled)}).compiled;
}

}  // namespace treadle::engine
