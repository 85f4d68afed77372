// Collectives on tensors: any dtype, layout and device, as the plain arrays that MPI and NCCL take.

#include <array>
#include <limits>

#include "core/element.hpp"
#include "core/fail.hpp"
#include "distributed/group.hpp"
#include "engine/backend.hpp"
#include "engine/doubts.hpp"
#include "engine/op_call.hpp"
#include "tensor/host.hpp"
#include "tensor/impl.hpp"
#include "tensor/tracing.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/view.hpp"

namespace treadle::distributed {
namespace {

using engine::Collectives;
using engine::Reduction;

struct Combination {
  std::string_view verb;
  Reduction reduction;
};

/// In the order of `ReduceOp`.
constexpr std::array<Combination, 8> kCombinations{{
    {"sum", Reduction::Sum},
    {"average", Reduction::Sum},
    {"multiply", Reduction::Product},
    {"take the minimum of", Reduction::Min},
    {"take the maximum of", Reduction::Max},
    {"take the bitwise and of", Reduction::And},
    {"take the bitwise or of", Reduction::Or},
    {"take the bitwise xor of", Reduction::Xor},
}};

bool is_bitwise(ReduceOp op) { return op >= ReduceOp::BitwiseAnd; }

bool is_defined_for(ReduceOp op, DType dtype) {
  if (dtype == DType::UInt64 || is_float8(dtype)) return false;
  if (op == ReduceOp::Sum) return true;
  if (op == ReduceOp::Average) return !is_integral(dtype);
  return is_bitwise(op) ? is_integral(dtype) : !is_complex(dtype);
}

std::string describe(std::string_view verb, std::string_view what, const Tensor& x, Device carrier) {
  forbid_while_tracing("a collective");
  return fmt::format("{} {}{}{} {}{}", verb, what, what.empty() ? "" : " as ", x.dtype(), x.shape(),
                     carrier.is_cpu() ? "" : " on cuda");
}

std::size_t byte_count(const Tensor& x) { return x.numel() * itemsize(x.dtype()); }

/// A row-major tensor for a collective to write.
Tensor allocate(const Shape& shape, DType dtype, Device carrier) {
  const int64_t count = numel(shape);
  if (count == 0) return uninitialized(shape, dtype, carrier);
  Ref<Buffer> buffer =
      static_cast<engine::AddressedBackend&>(engine::backend(carrier)).allocate(count * itemsize(dtype));
  return tensor_of(make_ref<engine::Value>(native_dtype(dtype), count, std::move(buffer)), shape, dtype, carrier);
}

/// Runs `transfer` on the memory of two row-major tensors, once the ranks have met.
template <class Transfer>
void send(const std::string& description, const Tensor& input, const Tensor& output, const Transfer& transfer) {
  if (input.numel() == 0) return meet(description);
  const Computed from(input), to(output);
  // Other ranks could not tell a result of a bad index from a right one.
  engine::require_unspoiled(*impl(input).storage->value(), /*may_wait=*/true);
  meet(description, input.device(), [&](Collectives& library) { transfer(library, from.data(), to.data()); });
}

Tensor combine(const Tensor& x, Reduction reduction, const std::string& description) {
  // MPI has no 16-bit floats, and some of its builds saturate narrow integers where they should wrap.
  const Tensor input = contiguous(x.to(arithmetic_dtype(x.dtype())));
  const DType part = real_dtype(input.dtype());
  Tensor output = allocate(x.shape(), input.dtype(), x.device());
  send(description, input, output, [&](Collectives& library, const std::byte* from, std::byte* to) {
    library.all_reduce(from, to, byte_count(input) / itemsize(part), part, reduction);
  });
  return output;
}

}  // namespace

Tensor reduced(const Tensor& x, ReduceOp op, std::string_view what) {
  const auto [verb, reduction] = kCombinations.at(static_cast<std::size_t>(op));
  if (!is_defined_for(op, x.dtype())) fail(ErrorKind::Type, "cannot {} {} tensors", verb, x.dtype());
  if (is_alone()) return x;
  const NoGrad no_grad;
  const Device carrier = is_bitwise(op) ? kCpu : carrier_of(x.device());
  const std::string description = describe(verb, what, x, carrier);
  const Tensor own = x.to(carrier);
  Tensor result = combine(own, reduction, description);
  if (op == ReduceOp::Average) result = result / get_world_size();
  if ((op == ReduceOp::Min || op == ReduceOp::Max) && is_floating(x.dtype())) {
    // The libraries drop a NaN or keep it by the order of their operands, which differs from rank to rank.
    const Tensor has_nan = combine(isnan(own), Reduction::Max, description) != 0;
    result = where(has_nan, std::numeric_limits<double>::quiet_NaN(), result);
  }
  return result.to(x.dtype()).to(x.device());
}

Tensor received(const Tensor& x, int source, std::string_view what) {
  const Place place = own_place();
  if (source < 0 || source >= place.size)
    fail(ErrorKind::Value, "there is no rank {} in a world of {}", source, place.size);
  if (is_alone()) return x;
  const NoGrad no_grad;
  const Device carrier = carrier_of(x.device());
  const bool is_source = place.rank == source;
  const Tensor data = is_source ? contiguous(x.to(carrier)) : allocate(x.shape(), x.dtype(), carrier);
  send(describe(fmt::format("broadcast rank {}'s", source), what, x, carrier), data, data,
       [&](Collectives& library, const std::byte* /*from*/, std::byte* to) {
         library.broadcast(to, byte_count(data), source);
       });
  return is_source ? x : data.to(x.device());
}

void all_reduce(const Tensor& tensor, ReduceOp op) {
  const OpCall call("all_reduce");
  const Tensor result = reduced(tensor, op);
  if (!result.is_same(tensor)) tensor.detach().copy_(result);
}

void broadcast(const Tensor& tensor, int source) {
  const OpCall call("broadcast");
  const Tensor result = received(tensor, source);
  if (!result.is_same(tensor)) tensor.detach().copy_(result);
}

Tensor all_gather(const Tensor& tensor) {
  const OpCall call("all_gather");
  const NoGrad no_grad;
  if (is_alone()) return clone(unsqueeze(tensor, 0));
  const Device carrier = carrier_of(tensor.device());
  const Tensor input = contiguous(tensor.to(carrier));
  Shape shape{get_world_size()};
  for (const int64_t size : tensor.shape()) shape.push_back(size);
  const Tensor output = allocate(shape, tensor.dtype(), carrier);
  send(describe("gather", "", tensor, carrier), input, output,
       [&](Collectives& library, const std::byte* from, std::byte* to) {
         library.all_gather(from, to, byte_count(input));
       });
  return output.to(tensor.device());
}

}  // namespace treadle::distributed
