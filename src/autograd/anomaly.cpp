#include "autograd/anomaly.hpp"

#include "core/fail.hpp"
#include "door/door.hpp"
#include "tensor/batching.hpp"
#include "tensor/primitives.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/reduction.hpp"

namespace treadle::autograd {
namespace {

using table::Boxed;

using Locate = std::string (*)();
thread_local constinit Locate locate_caller = nullptr;

std::shared_ptr<const std::string> origin_of(std::string_view op) {
  return std::make_shared<const std::string>(
      fmt::format("It is a derivative of {}, which was called at:\n{}", op, locate_caller()));
}

class OriginNoter final : public door::Interceptor {
 public:
  Boxed intercept(const table::Op& op, std::span<Boxed> arguments) override {
    const std::uint64_t before = tape::latest_sequence();
    Boxed result = door::call(op, arguments);
    if (tape::latest_sequence() == before) return result;

    std::vector<tape::Node*> nodes;
    const auto add = [&](const Tensor& x) { nodes.push_back(x.defined() ? tape::port_of(x).node.get() : nullptr); };
    if (const auto* tensor = std::get_if<Tensor>(&result)) add(*tensor);
    if (const auto* tensors = std::get_if<Tensors>(&result)) std::ranges::for_each(*tensors, add);
    const auto origin = origin_of(op.name);
    while (!nodes.empty()) {
      tape::Node* node = nodes.back();
      nodes.pop_back();
      if (!node || node->sequence <= before || node->observe().origin) continue;
      node->observe().origin = origin;
      for (const tape::Edge& edge : node->edges) nodes.push_back(edge.target.node.get());
    }
    return result;
  }
};

constinit OriginNoter noter;

}  // namespace

constinit std::atomic<bool> checks_for_nan{false};

void require_no_nan(const Tensor& gradient, std::size_t position) {
  const Tensor all = all_examples(gradient, levels_of(gradient));
  if (prim::is_readable(all) && any(isnan(all)).item<bool>())
    fail("it returned nan values in its gradient {}, which anomaly detection refuses", position);
}

void note_origins(std::string (*locate)()) {
  locate_caller = locate;
  door::install(door::Stage::Anomalies, locate ? &noter : nullptr);
}

void note_origin(tape::Node& node) {
  if (door::has_interceptors() && door::active(door::Stage::Anomalies))
    node.observe().origin = origin_of("a custom op");
}

}  // namespace treadle::autograd
