#include <algorithm>
#include <atomic>

#include "backends/cpu/loops.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/fail.hpp"
#include "ir/fault.hpp"
#include "tensor/batching.hpp"
#include "tensor/sources.hpp"

namespace treadle::prim {

Tensor checked_range(const Tensor& x, int64_t low, int64_t high, ErrorKind kind,
                     const std::function<std::string()>& message, std::optional<int64_t> exempt) {
  if (x.numel() == 0) return x;
  const Tensor wide = cast(x, DType::Int64);
  if (!x.device().is_cpu()) {
    Tensor ok = binary(Prim::And, binary(Prim::Le, low, wide, DType::Int64), binary(Prim::Le, wide, high, DType::Int64),
                       DType::Bool);
    if (exempt) ok = binary(Prim::Or, ok, binary(Prim::Eq, wide, *exempt, DType::Int64), DType::Bool);
    return checked(x, ok, kind, message());
  }
  const Tensor all = all_examples(wide, levels_of(wide));
  const Computed computed(dense(all));
  const auto* first = reinterpret_cast<const int64_t*>(computed.data());
  const auto* last = first + all.numel();
  std::atomic<bool> has_outlier = false;
  const int64_t count = all.numel();
  cpu::parallel_for(count, cpu::threads_for(count, count / 8), [&](int64_t from, int64_t to, int /*part*/) {
    if (!cpu::are_within(first + from, to - from, low, high)) has_outlier = true;
  });
  if (!has_outlier) return x;
  const auto* bad =
      std::find_if(first, last, [&](int64_t value) { return (value < low || value > high) && value != exempt; });
  if (bad != last) fail(kind, "{}", fmt::format(fmt::runtime(message()), *bad));
  return x;
}

Tensor checked(const Tensor& x, const Tensor& ok, ErrorKind kind, std::string_view message) {
  if (x.numel() == 0) return x;
  // Only under a `Placement`.
  if (x.device() != ok.device()) return checked(transfer(x, ok.device()), ok, kind, message);
  if (!x.device().is_cpu()) {
    const DType wide = arithmetic_dtype(x.dtype());
    Sources sources;
    sources.add(x, wide, x.shape(), x.device());
    sources.add(ok, x.shape());
    return cast(sources.apply(x.device(), Prim::Check, x.shape(), wide, {ir::register_fault(kind, message)}),
                x.dtype());
  }
  if (const Levels levels = joined(levels_of(x), levels_of(ok)); !levels.empty()) {
    checked(all_examples(x, levels), all_examples(ok, levels), kind, message);
    return x;
  }
  const Computed computed(dense(ok));
  const std::byte* last = computed.data() + ok.numel();
  const std::byte* bad = std::find(static_cast<const std::byte*>(computed.data()), last, std::byte{0});
  if (bad != last) fail(kind, "{}", fmt::format(fmt::runtime(message), x.to_vector<int64_t>()[bad - computed.data()]));
  return x;
}

Tensors after_check(const Tensor& checked, Tensors results) {
  if (checked.device().is_cpu()) return results;
  for (Tensor& result : results) {
    Shape aligned = checked.shape();
    aligned.resize(result.dim(), 1);
    result = select(binary(Prim::Eq, reshape(checked, aligned), 0, checked.dtype()), result, 0, result.dtype());
  }
  return results;
}

}  // namespace treadle::prim
