// Collectives on tensors: any dtype, layout and device, as the plain arrays that MPI, Gloo and NCCL take.

#include <algorithm>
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

bool is_alone(const Group& group) { return membership_of(group)->is_alone(); }

/// Other ranks could not tell a result of a bad index from a right one.
void check_unspoiled(const Tensor& x) { engine::require_unspoiled(*impl(x).storage->value(), /*may_wait=*/true); }

/// Runs `transfer` on the memory of two row-major tensors, once the ranks have met.
template <class Transfer>
void send(const std::string& description, const Tensor& input, const Tensor& output, const Group& group,
          const Transfer& transfer) {
  if (input.numel() == 0) return membership_of(group)->meet(description);
  const Computed from(input), to(output);
  check_unspoiled(input);
  membership_of(group)->meet(description, input.device(),
                             [&](Collectives& library) { transfer(library, from.data(), to.data()); });
}

Tensor combine(const Tensor& x, Reduction reduction, const std::string& description, const Group& group) {
  // MPI has no 16-bit floats, and some of its builds saturate narrow integers where they should wrap.
  const Tensor input = contiguous(x.to(arithmetic_dtype(x.dtype())));
  const DType part = real_dtype(input.dtype());
  Tensor output = allocate(x.shape(), input.dtype(), x.device());
  send(description, input, output, group, [&](Collectives& library, const std::byte* from, std::byte* to) {
    library.all_reduce(from, to, byte_count(input) / itemsize(part), part, reduction);
  });
  return output;
}

int64_t count_of(const Tensor& x) { return x.defined() ? x.numel() : 0; }

/// Fails on every rank unless each receives as many elements as are sent to it.
void check_counts(const Tensors& outputs, const Tensors& inputs, const Group& group) {
  std::vector<int64_t> own;
  for (const Tensors* side : {&inputs, &outputs}) std::ranges::transform(*side, std::back_inserter(own), count_of);
  const std::size_t size = inputs.size();
  std::vector<int64_t> all = own;
  all.resize(size * own.size());
  membership_of(group)->meet("exchange parts", kCpu, [&](Collectives& host) {
    host.all_gather(reinterpret_cast<std::byte*>(own.data()), reinterpret_cast<std::byte*>(all.data()),
                    own.size() * sizeof own[0]);
  });
  for (std::size_t sender = 0; sender < size; ++sender) {
    for (std::size_t receiver = 0; receiver < size; ++receiver) {
      const int64_t sent = all[sender * own.size() + receiver];
      if (const int64_t expected = all[receiver * own.size() + size + sender]; sent != expected)
        fail("the ranks disagree: rank {} sends {} elements to rank {}, which expects {}", sender, sent, receiver,
             expected);
    }
  }
}

/// The first tensor, whose dtype all have.
Tensor first_alike(const Tensors& outputs, const Tensors& inputs) {
  Tensor first;
  for (const Tensors* side : {&inputs, &outputs}) {
    for (const Tensor& x : *side) {
      if (!first.defined()) first = x;
      if (x.defined() && x.dtype() != first.dtype())
        fail(ErrorKind::Type, "the tensors must have one dtype, not {} and {}", first.dtype(), x.dtype());
    }
  }
  if (!first.defined()) fail(ErrorKind::Value, "a rank must give at least one tensor");
  return first;
}

}  // namespace

Tensor allocate(const Shape& shape, DType dtype, Device carrier) {
  const int64_t count = numel(shape);
  if (count == 0) return uninitialized(shape, dtype, carrier);
  Ref<Buffer> buffer =
      static_cast<engine::AddressedBackend&>(engine::backend(carrier)).allocate(count * itemsize(dtype));
  return tensor_of(make_ref<engine::Value>(native_dtype(dtype), count, std::move(buffer)), shape, dtype, carrier);
}

Tensor reduced(const Tensor& x, ReduceOp op, const Group& group, std::string_view what) {
  const auto [verb, reduction] = kCombinations.at(static_cast<std::size_t>(op));
  if (!is_defined_for(op, x.dtype())) fail(ErrorKind::Type, "cannot {} {} tensors", verb, x.dtype());
  if (is_alone(group)) return x;
  const NoGrad no_grad;
  const Device carrier = is_bitwise(op) ? kCpu : carrier_of(x.device());
  const std::string description = describe(verb, what, x, carrier);
  const Tensor own = x.to(carrier);
  Tensor result = combine(own, reduction, description, group);
  if (op == ReduceOp::Average) result = result / get_world_size(group);
  if ((op == ReduceOp::Min || op == ReduceOp::Max) && is_floating(x.dtype())) {
    // The libraries drop a NaN or keep it by the order of their operands, which differs from rank to rank.
    const Tensor has_nan = combine(isnan(own), Reduction::Max, description, group) != 0;
    result = where(has_nan, std::numeric_limits<double>::quiet_NaN(), result);
  }
  return result.to(x.dtype()).to(x.device());
}

Tensor received(const Tensor& x, int source, const Group& group, std::string_view what) {
  check_rank(source, group);
  if (is_alone(group)) return x;
  const NoGrad no_grad;
  const Device carrier = carrier_of(x.device());
  const bool is_source = get_rank(group) == source;
  const Tensor data = is_source ? contiguous(x.to(carrier)) : allocate(x.shape(), x.dtype(), carrier);
  send(describe(fmt::format("broadcast rank {}'s", source), what, x, carrier), data, data, group,
       [&](Collectives& library, const std::byte* /*from*/, std::byte* to) {
         library.broadcast(to, byte_count(data), source);
       });
  return is_source ? x : data.to(x.device());
}

void all_reduce(const Tensor& tensor, ReduceOp op, const Group& group) {
  const OpCall call("all_reduce");
  const Tensor result = reduced(tensor, op, group);
  if (!result.is_same(tensor)) tensor.detach().copy_(result);
}

void broadcast(const Tensor& tensor, int source, const Group& group) {
  const OpCall call("broadcast");
  const Tensor result = received(tensor, source, group);
  if (!result.is_same(tensor)) tensor.detach().copy_(result);
}

Tensor all_gather(const Tensor& tensor, const Group& group) {
  const OpCall call("all_gather");
  const NoGrad no_grad;
  if (is_alone(group)) return clone(unsqueeze(tensor, 0));
  const Device carrier = carrier_of(tensor.device());
  const Tensor input = contiguous(tensor.to(carrier));
  Shape shape{get_world_size(group)};
  for (const int64_t size : tensor.shape()) shape.push_back(size);
  const Tensor output = allocate(shape, tensor.dtype(), carrier);
  send(describe("gather", "", tensor, carrier), input, output, group,
       [&](Collectives& library, const std::byte* from, std::byte* to) {
         library.all_gather(from, to, byte_count(input));
       });
  return output.to(tensor.device());
}

void all_to_all(const Tensors& outputs, const Tensors& inputs, const Group& group) {
  const OpCall call("all_to_all");
  forbid_while_tracing("a collective");
  const NoGrad no_grad;
  const int size = get_world_size(group);
  if (std::ssize(outputs) != size || std::ssize(inputs) != size)
    fail(ErrorKind::Value, "{} ranks need as many inputs and outputs, not {} and {}", size, inputs.size(),
         outputs.size());
  const Tensor first = first_alike(outputs, inputs);
  check_counts(outputs, inputs, group);

  const Device carrier = carrier_of(first.device());
  std::vector<Computed> held;
  const auto piece_of = [&](const Tensor& x) { return engine::Piece{held.emplace_back(x).data(), byte_count(x)}; };
  std::vector<engine::Piece> sent(size);
  std::vector<engine::Piece> arriving(size);
  Tensors results(size);
  for (int other = 0; other < size; ++other) {
    if (other == get_rank(group)) {
      if (count_of(inputs[other]) > 0) results[other] = clone(reshape(inputs[other], outputs[other].shape()));
      continue;
    }
    if (count_of(inputs[other]) > 0) {
      const Tensor input = contiguous(inputs[other].to(carrier));
      sent[other] = piece_of(input);
      check_unspoiled(input);
    }
    if (count_of(outputs[other]) > 0)
      arriving[other] = piece_of(results[other] = allocate(outputs[other].shape(), first.dtype(), carrier));
  }
  membership_of(group)->meet(fmt::format("exchange {}{}", first.dtype(), carrier.is_cpu() ? "" : " on cuda"), carrier,
                             [&](Collectives& library) { library.all_to_all(sent, arriving); });
  for (int other = 0; other < size; ++other) {
    if (results[other].defined()) outputs[other].detach().copy_(results[other]);
  }
}

}  // namespace treadle::distributed
