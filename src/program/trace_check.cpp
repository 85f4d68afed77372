#include <algorithm>

#include "core/element.hpp"
#include "core/fail.hpp"
#include "program/program.hpp"
#include "program/trace.hpp"
#include "tensor/bytes.hpp"
#include "tensor/primitives.hpp"
#include "tensor/tracing.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/reduction.hpp"

namespace treadle::program {
namespace {

/// Puts back what a run of a model changes. A tensor that nothing writes to is not copied.
class State {
 public:
  explicit State(const Tensors& tensors) {
    for (const Tensor& tensor : tensors) {
      Storage& storage = *impl(tensor).storage;
      if (std::ranges::any_of(kept_, [&](const Kept& kept) { return impl(kept.all).storage.get() == &storage; }))
        continue;
      const Tensor all = whole_storage(tensor);
      kept_.push_back({all, prim::copy(all), storage.version()});
    }
  }

  void restore() const {
    default_generator().set_state(random_);
    for (const auto& [all, elements, version] : kept_) {
      Storage& storage = *impl(all).storage;
      // Memory that is visible outside is written where it is.
      const bool is_changed =
          storage.value()->is_exposed() ? !equal(all, elements) : storage.value() != impl(elements).storage->value();
      if (is_changed) prim::write(all, elements);
      storage.set_version(version);
    }
  }

 private:
  struct Kept {
    Tensor all;
    Tensor elements;
    std::uint32_t version;
  };

  Generator::State random_ = default_generator().state();
  std::vector<Kept> kept_;
};

Tensors results_of(const Function& function, const Tensors& examples, const State& state) {
  Tensors results;
  try {
    // Copies, because a result may be a view of a weight.
    for (const Tensor& result : function(scratch_copies(examples))) results.push_back(clone(result.detach()));
  } catch (...) {
    state.restore();
    throw;
  }
  state.restore();
  return results;
}

std::string difference(const Tensor& replayed, const Tensor& expected, double tolerance) {
  if (replayed.dtype() != expected.dtype() || replayed.shape() != expected.shape()) {
    return fmt::format("is {} {} from the program, but {} {} from the original", replayed.dtype(), replayed.shape(),
                       expected.dtype(), expected.shape());
  }
  const Tensor a = replayed.cpu();
  const Tensor b = expected.cpu();
  const double bound = is_integral(a.dtype()) ? 0 : std::max(tolerance, is_half(a.dtype()) ? epsilon(a.dtype()) : 0);
  const Tensor agree =
      bound == 0 && is_integral(a.dtype()) ? eq(a, b) : isclose(a, b, bound, bound, /*equal_nan=*/true);
  const auto count = count_nonzero(logical_not(agree)).item<int64_t>();
  return count == 0 ? "" : fmt::format("differs from the original's in {} of {} elements", count, a.numel());
}

}  // namespace

Tensors scratch_copies(const Tensors& examples) {
  Tensors copies;
  for (const Tensor& example : examples)
    copies.push_back(example.is_leaf() ? clone(example.detach()).requires_grad_(example.requires_grad())
                                       : clone(example));
  return copies;
}

std::string compare(const jit::Program& program, const Function& original, const Tensors& examples, double tolerance) {
  if (program.device().type == DeviceType::Meta) return {};
  const Untraced untraced;
  const Code& code = jit::code_of(program);
  const State state(jit::weights_of(code));
  const Tensors replayed = results_of([&](const Tensors& inputs) { return program.run(inputs); }, examples, state);
  const Tensors expected = results_of(original, examples, state);
  if (replayed.size() != expected.size())
    return fmt::format("the program gives {} tensors, but the original {}", replayed.size(), expected.size());
  for (std::size_t i = 0; i < replayed.size(); ++i) {
    const std::string cause = difference(replayed[i], expected[i], tolerance);
    if (cause.empty()) continue;
    return fmt::format(
        "the result '{}' {}. The function depends on something that a trace does not see, such as a counter, a cache "
        "or another source of random numbers",
        code.outputs[i].name, cause);
  }
  return {};
}

}  // namespace treadle::program
