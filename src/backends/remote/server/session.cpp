#include "backends/remote/server/session.hpp"

#include <malloc.h>

#include <cstring>

#include "backends/cpu/allocator.hpp"
#include "core/fail.hpp"

namespace treadle::remote {

using Command = wire::Command;

Session::Session(Offer& offer, Peer& peer) : peer_(peer) {
  for (OfferedDevice& device : offer) leases_.emplace_back(device);
}

Session::~Session() {
  upload_.reset();
  tensors_.clear();
  batches_.clear();
  for (Lease& lease : leases_) {
    lease.faults = {};
    if (lease.account.peak() > 0) attempt(lease, [&] { lease.offered.backend.empty_cache(); });
  }
  malloc_trim(0);
}

template <class Work>
Session::Failure Session::attempt(Lease& lease, const Work& work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    auto failure = std::make_shared<const wire::Failure>(encode(error));
    if (!lease.failure) lease.failure = failure;
    return failure;
  }
}

void Session::handle(const wire::Request& request) {
  for (const Command& command : request.commands()) {
    if (peer_.is_gone()) return;
    handle(command);
  }
}

void Session::handle(const Command& command) {
  if (is_greeted_ == command.has_hello()) fail(ErrorKind::Value, "a hello must come first, and only once");
  if (upload_.has_value() != command.has_elements() && !command.has_acknowledge())
    fail(ErrorKind::Value, "the elements of a tensor must follow its creation, and nothing else may");
  if (command.device() >= leases_.size()) fail(ErrorKind::Value, "there is no device {}", command.device());
  Lease& lease = leases_[command.device()];
  switch (command.kind_case()) {
    case Command::kHello: return greet(command.hello());
    case Command::kCreate: return create(lease, command.create());
    case Command::kElements: return receive(command.elements());
    case Command::kDefine: return define(lease, command.define());
    case Command::kRun: return run(command.run());
    case Command::kFreeTensors:
      for (const std::uint64_t id : command.free_tensors().ids()) {
        tensor(id);
        tensors_.erase(id);
      }
      return;
    case Command::kForgetBatches:
      for (const std::uint64_t id : command.forget_batches().ids()) forget(id);
      return;
    case Command::kRead: return read(command.read());
    case Command::kSynchronize: return synchronize(lease);
    case Command::kAcknowledge: {
      wire::Reply reply;
      reply.mutable_done();
      return peer_.send(reply);
    }
    case Command::kSupports: return answer_supports(lease, command.supports());
    case Command::kMeasure: return measure(lease);
    case Command::kResetPeak: return lease.account.reset_peak();
    case Command::kEmptyCache: attempt(lease, [&] { lease.offered.backend.empty_cache(); }); return;
    default: fail(ErrorKind::Value, "a command is of no known kind");
  }
}

void Session::greet(const wire::Hello& hello) {
  if (hello.version() < kProtocolVersion)
    fail(ErrorKind::Value, "the client speaks version {}, and the server {}", hello.version(), kProtocolVersion);
  is_greeted_ = true;
  wire::Reply reply;
  reply.mutable_welcome()->set_version(kProtocolVersion);
  for (const Lease& lease : leases_) {
    const OfferedDevice& offered = lease.offered;
    const engine::FlushLimits limits = offered.backend.limits();
    wire::Device& device = *reply.mutable_welcome()->add_devices();
    device.set_id(to_string(offered.device));
    device.set_name(offered.info.name);
    device.set_libraries(offered.info.libraries);
    device.set_total_memory(offered.info.total_memory);
    device.set_processors(offered.info.processors);
    device.set_capability_major(offered.info.major);
    device.set_capability_minor(offered.info.minor);
    device.set_client_memory(offered.client_limit);
    device.set_pending_work(limits.pending_work);
    device.set_pending_bytes(std::min(limits.pending_bytes, offered.client_limit / 2));
  }
  peer_.send(reply);
}

Session::StoredTensor& Session::tensor(std::uint64_t id) {
  const auto found = tensors_.find(id);
  if (found == tensors_.end()) fail(ErrorKind::Value, "this client has no tensor {}", id);
  return found->second;
}

Session::StoredBatch& Session::batch(std::uint64_t id) {
  const auto found = batches_.find(id);
  if (found == batches_.end()) fail(ErrorKind::Value, "this client has no batch {}", id);
  return found->second;
}

Session::StoredTensor& Session::store(std::uint64_t id, StoredTensor tensor) {
  if (tensors_.size() >= kMostTensors) fail(ErrorKind::Value, "a client may hold at most {} tensors", kMostTensors);
  const auto [entry, is_new] = tensors_.try_emplace(id, std::move(tensor));
  if (!is_new) fail(ErrorKind::Value, "there is a tensor {} already", id);
  return entry->second;
}

void Session::create(Lease& lease, const wire::Create& command) {
  ir::verify_shape({command.count()});
  Upload& upload = upload_.emplace(Upload{command.tensor(), {&lease, decode(command.dtype()), command.count()}});
  StoredTensor& tensor = upload.tensor;
  tensor.failure = attempt(lease, [&] {
    Account::Charge charge = lease.account.reserve(tensor.bytes());
    if (!lease.offered.device.is_cpu()) upload.staging = leases_.front().account.reserve(tensor.bytes());
    tensor.buffer = cpu::allocate(tensor.bytes());
    tensor.charge = std::move(charge);
  });
}

void Session::receive(const std::string& elements) {
  StoredTensor& tensor = upload_->tensor;
  if (std::ssize(elements) > tensor.bytes() - upload_->received)
    fail(ErrorKind::Value, "tensor {} is sent more than its {} bytes", upload_->id, tensor.bytes());
  if (tensor.buffer) std::memcpy(tensor.buffer->data() + upload_->received, elements.data(), elements.size());
  upload_->received += std::ssize(elements);
  if (upload_->received < tensor.bytes()) return;

  if (const OfferedDevice& offered = tensor.lease->offered; tensor.buffer && !offered.device.is_cpu()) {
    const Ref<Buffer> staged = std::move(tensor.buffer);
    tensor.failure = attempt(
        *tensor.lease, [&] { tensor.buffer = offered.backend.upload(staged->data(), tensor.dtype, tensor.count); });
    if (tensor.failure) tensor.charge = {};
  }
  store(upload_->id, std::move(tensor));
  upload_.reset();
}

void Session::define(Lease& lease, const wire::Define& command) {
  const std::size_t bytes = command.ByteSizeLong();
  if (batches_.size() >= kMostBatches || batch_bytes_ + bytes > kMostBatchBytes)
    fail(ErrorKind::Value, "a client may keep at most {} batches, of {} bytes in all", kMostBatches, kMostBatchBytes);
  if (!batches_.try_emplace(command.batch(), StoredBatch{&lease, bytes, {command, lease.offered}}).second)
    fail(ErrorKind::Value, "there is a batch {} already", command.batch());
  batch_bytes_ += bytes;
}

void Session::forget(std::uint64_t id) {
  batch_bytes_ -= batch(id).bytes;
  batches_.erase(id);
}

void Session::run(const wire::Run& command) {
  ServedBatch& served = batch(command.batch()).batch;
  Lease& lease = *batch(command.batch()).lease;
  const std::vector<ServedBatch::Port>& ports = served.ports();
  const std::span<const std::uint64_t> ids(command.tensors().data(), command.tensors_size());
  const std::span<const ir::Word> arguments(command.arguments().data(), command.arguments_size());
  served.verify(arguments, command.rounds());
  if (ids.size() != ports.size())
    fail(ErrorKind::Value, "a run names {} tensors in place of {}", ids.size(), ports.size());

  std::vector<Ref<Buffer>> buffers(ports.size());
  std::vector<Account::Charge> used_up;
  Failure failure;
  // Inputs that may be overwritten leave the table first, so that no run can read one under a second name.
  for (const bool held : {false, true}) {
    for (std::size_t i = 0; i < ports.size(); ++i) {
      if (!ports[i].is_input || ports[i].held != held) continue;
      StoredTensor& input = tensor(ids[i]);
      if (input.lease != &lease || input.dtype != ports[i].dtype || input.count != ports[i].count)
        fail(ErrorKind::Value, "tensor {} has not the device, dtype and size of its input", ids[i]);
      buffers[i] = input.buffer;
      if (!failure) failure = input.failure;
      if (held) continue;
      used_up.push_back(std::move(input.charge));
      tensors_.erase(ids[i]);
    }
  }
  std::vector<StoredTensor*> results(ports.size());
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (!ports[i].is_input) results[i] = &store(ids[i], {&lease, ports[i].dtype, ports[i].count});
  }

  const Failure own = attempt(lease, [&] {
    served.run(buffers, arguments, command.rounds(), lease.account, lease.faults, [&] { return peer_.is_gone(); });
  });
  used_up.clear();
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (!results[i]) continue;
    if (!buffers[i]) {
      results[i]->failure = failure ? failure : own;
      continue;
    }
    results[i]->buffer = std::move(buffers[i]);
    results[i]->charge = {lease.account, results[i]->bytes()};
  }
}

void Session::collect_fault(Lease& lease) {
  // Behind another failure, it waits for the next report.
  if (!lease.faults.id || lease.failure) return;
  const FaultBuffers faults = std::move(lease.faults);
  const auto number_in = [&](const Buffer& buffer) {
    int64_t number = 0;
    lease.offered.backend.download(&number, buffer, 0, sizeof number);
    return number;
  };
  wire::Failure fault;
  fault.set_fault(number_in(*faults.id));
  if (fault.fault() == 0) return;
  fault.set_value(number_in(*faults.value));
  lease.failure = std::make_shared<const wire::Failure>(std::move(fault));
}

bool Session::report_failure(Lease& lease) {
  attempt(lease, [&] { collect_fault(lease); });
  if (!lease.failure) return false;
  wire::Reply reply;
  *reply.mutable_failure() = *std::exchange(lease.failure, nullptr);
  peer_.send(reply);
  return true;
}

void Session::read(const wire::Read& command) {
  const StoredTensor& source = tensor(command.tensor());
  Lease& lease = *source.lease;
  const auto bytes = static_cast<std::uint64_t>(source.bytes());
  const std::uint64_t offset = command.offset();
  const std::uint64_t length = command.length();
  if (length == 0 || offset > bytes || length > bytes - offset || (offset | length) % itemsize(source.dtype) != 0)
    fail(ErrorKind::Value, "tensor {} has no elements of {} bytes from {}", command.tensor(), length, offset);
  if (report_failure(lease)) return;

  wire::Reply reply;
  if (source.failure) {
    reply.mutable_failure()->set_kind(source.failure->kind());
    reply.mutable_failure()->set_message("a tensor was never computed, because of an earlier error: " +
                                         source.failure->message());
    return peer_.send(reply);
  }
  const Failure failure = attempt(lease, [&] {
    for (std::uint64_t sent = 0; sent < length && !peer_.is_gone(); sent += kChunkBytes) {
      std::string& chunk = *reply.mutable_elements();
      chunk.resize(std::min(kChunkBytes, length - sent));
      lease.offered.backend.download(chunk.data(), *source.buffer, offset + sent, chunk.size());
      peer_.send(reply);
    }
  });
  if (failure) report_failure(lease);
}

void Session::synchronize(Lease& lease) {
  attempt(lease, [&] { lease.offered.backend.synchronize(); });
  if (report_failure(lease)) return;
  wire::Reply reply;
  reply.mutable_done();
  peer_.send(reply);
}

void Session::answer_supports(Lease& lease, const wire::Supports& command) {
  const ir::Prim prim = decode_primitive(command.prim());
  const DType dtype = decode(command.dtype());
  const Shape shape(command.shape().data(), command.shape().data() + command.shape_size());
  ir::verify_first_operand(prim, dtype, shape);
  wire::Reply reply;
  const engine::Source first{.dtype = dtype, .shape = &shape};
  reply.set_supported(lease.offered.backend.supports(prim, {&first, 1}, {}));
  peer_.send(reply);
}

void Session::measure(Lease& lease) {
  wire::Reply reply;
  wire::Memory& memory = *reply.mutable_memory();
  memory.set_allocated(lease.account.held());
  memory.set_peak(lease.account.peak());
  memory.set_free(lease.account.room());
  attempt(lease, [&] {
    const MemoryUse use = lease.offered.backend.memory_use();
    memory.set_device_allocated(use.allocated);
    memory.set_device_cached(use.cached);
    // Other processes may hold an accelerator's memory. The host's free memory says little: caches give way.
    if (!lease.offered.device.is_cpu() && lease.offered.info.total_memory > 0)
      memory.set_free(std::min(memory.free(), lease.offered.backend.info().free_memory + use.cached));
  });
  peer_.send(reply);
}

}  // namespace treadle::remote
