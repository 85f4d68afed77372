#include "backends/cpu/dense/kept_weights.hpp"

#include "backends/cpu/allocator.hpp"
#include "core/diagnostics.hpp"
#include "treadle/error.hpp"

namespace treadle::cpu {
namespace {

constexpr std::size_t kBudget = std::size_t{160} << 20;

constinit std::atomic<std::size_t> kept_bytes{0};

}  // namespace

KeptWeights::KeptWeights(const Key& key, std::size_t bytes) : key_(key), bytes_(bytes), memory_(allocate(bytes)) {
  kept_bytes += bytes;
}

KeptWeights::~KeptWeights() { kept_bytes -= bytes_; }

const KeptWeights* KeptWeights::of(Buffer* buffer, const Key& key, std::size_t bytes,
                                   const std::function<bool(std::byte*)>& fill) {
  if (!buffer) return nullptr;
  if (!buffer->derived()) {
    if (kept_bytes + bytes > kBudget) return nullptr;
    Ref<KeptWeights> made;
    try {
      made = make_ref<KeptWeights>(key, bytes);
    } catch (const Error&) {
      // The run has begun, and must not fail for lack of memory.
      return nullptr;
    }
    if (!fill(made->data())) {
      made->memory_ = nullptr;
      kept_bytes -= std::exchange(made->bytes_, 0);
    }
    ++counters().packings;
    buffer->keep_derived(std::move(made));
  }
  const auto* kept = dynamic_cast<const KeptWeights*>(buffer->derived());
  return kept && kept->key_ == key ? kept : nullptr;
}

}  // namespace treadle::cpu
