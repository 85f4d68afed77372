#include "engine/planner.hpp"

#include <mutex>

#include "compiler/passes.hpp"
#include "core/diagnostics.hpp"
#include "engine/bounded_cache.hpp"

namespace treadle::engine {
namespace {

using SharedPlan = std::shared_ptr<const compiler::Plan>;

constexpr std::size_t kMostPlans = 2048;
constexpr std::size_t kMostKeyWords = 1 << 19;

SharedPlan plan_for(const compiler::Outline& outline) {
  // `fork` waits for every batch's lock, so it never finds this one taken.
  static std::mutex mutex;
  static auto* const plans = new BoundedCache<SharedPlan>(kMostPlans, kMostKeyWords);
  const std::vector<ir::Word> key = outline.key();
  const std::lock_guard guard(mutex);
  if (const SharedPlan* known = plans->find(key)) return *known;
  ++counters().plans;
  return plans->insert(key, std::make_shared<const compiler::Plan>(compiler::fuse(outline)));
}

}  // namespace

Compiled compile(Backend& backend, ir::Graph graph) {
  compiler::forward_constants(graph);
  const SharedPlan plan = plan_for(compiler::Outline(graph));
  const int64_t kernels = std::count_if(plan->steps.begin(), plan->steps.end(), [&](const compiler::Step& step) {
    return graph[step.node].prim != ir::Prim::Empty;
  });
  return {backend.compile(*plan, std::move(graph)), kernels};
}

}  // namespace treadle::engine
