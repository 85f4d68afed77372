#include "door/door.hpp"

#include <utility>

#include "door/rows.hpp"

namespace treadle::door {
namespace {

using table::Boxed;

struct Post {
  Interceptor* active() const { return is_busy ? nullptr : interceptor; }

  Interceptor* interceptor = nullptr;
  /// Its interceptor is handling a call, or is switched off for a scope.
  bool is_busy = false;
};

thread_local constinit std::array<Post, static_cast<int>(Stage::Autocast) + 1> posts{};

Post& post_at(Stage stage) { return posts[static_cast<int>(stage)]; }

struct Boxer {
  Boxed operator()(const Tensor* tensor) const { return tensor->defined() ? Boxed(*tensor) : Boxed(); }
  Boxed operator()(std::string_view text) const { return std::string(text); }
  template <class T>
  Boxed operator()(const T* value) const {
    return table::box(*value);
  }
  template <class T>
  Boxed operator()(const T& value) const {
    return table::box(value);
  }
};

}  // namespace

constinit std::atomic<int> detail::interceptor_count = 0;

Interceptor* install(Stage stage, Interceptor* interceptor) {
  Interceptor* const old = std::exchange(post_at(stage).interceptor, interceptor);
  if (!old != !interceptor) detail::interceptor_count.fetch_add(interceptor ? 1 : -1, std::memory_order_relaxed);
  return old;
}

Interceptor* active(Stage stage) { return post_at(stage).active(); }

Scope::Scope(Stage stage, Interceptor* interceptor)
    : stage_(stage),
      outer_(interceptor ? install(stage, interceptor) : post_at(stage).interceptor),
      was_busy_(std::exchange(post_at(stage).is_busy, !interceptor)) {}

Scope::~Scope() {
  install(stage_, outer_);
  post_at(stage_).is_busy = was_busy_;
}

unsigned detail::watched_traits() {
  unsigned traits = 0;
  for (const Post& post : posts) traits |= post.active() ? post.interceptor->traits : 0;
  return traits;
}

Boxed detail::call_intercepted(const table::Op& op, std::span<Boxed> arguments) {
  for (std::size_t stage = 0; stage < posts.size(); ++stage) {
    Interceptor* interceptor = posts[stage].active();
    if (!interceptor || (interceptor->traits & op.traits) == 0) continue;
    const Scope busy(static_cast<Stage>(stage), nullptr);
    return interceptor->intercept(op, arguments);
  }
  return op.call(arguments.data());
}

Result call(std::string_view name, std::initializer_list<Argument> arguments) {
  std::vector<Boxed> boxed;
  boxed.reserve(arguments.size());
  for (const Argument& argument : arguments) boxed.push_back(std::visit(Boxer(), argument.value));
  const table::Op& op = table::find_row(name, boxed);
  Boxed result = call(op, boxed);
  if (auto* tensors = std::get_if<Tensors>(&result)) return {.tensors = std::move(*tensors)};
  if (const auto* truth = std::get_if<Scalar>(&result)) return {.tensors = {}, .truth = truth->as<bool>()};
  return {.tensors = {std::get<Tensor>(std::move(result))}};
}

bool Entrance::has_watched_trait() {
  if (traits_.load(std::memory_order_relaxed) == 0)
    traits_.store(table::traits_of(name_) | table::kAnyOp, std::memory_order_relaxed);
  return (detail::watched_traits() & traits_.load(std::memory_order_relaxed)) != 0;
}

}  // namespace treadle::door
