#include "backends/remote/client/backend.hpp"

#include "backends/remote/wire.hpp"
#include "core/fail.hpp"
#include "engine/bounded_cache.hpp"

namespace treadle::remote {
namespace {

/// One device of a server, as its buffers and executables see it.
struct Target {
  wire::Command command() const {
    wire::Command command;
    command.set_device(index);
    return command;
  }

  bool has_room(int64_t bytes) const { return bytes <= offer.client_memory() - held; }

  /// The server would refuse too, but only later. To throw now lets the engine keep the inputs, and try smaller steps.
  void require_room(int64_t bytes) const {
    if (has_room(bytes)) return;
    fail(ErrorKind::OutOfMemory, "cannot allocate {}{} bytes on {} of {}: this client holds {} of the {} that it may",
         bytes == kBeyondAnyMemory ? "at least " : "", bytes, offer.id(), connection.url(), held.load(),
         offer.client_memory());
  }

  Connection& connection;
  const int index;
  const wire::Device& offer;
  std::atomic<int64_t> held{0};
};

class RemoteBuffer final : public Buffer {
 public:
  RemoteBuffer(Target& target, std::uint64_t id, int64_t bytes)
      : Buffer(nullptr), target_(target), id_(id), bytes_(bytes) {
    target_.held += bytes_;
  }
  ~RemoteBuffer() override {
    if (is_used_up_) return;
    target_.held -= bytes_;
    target_.connection.free_tensor(id_);
  }

  std::uint64_t id() const { return id_; }
  /// A run has taken the tensor.
  void use_up() {
    if (!std::exchange(is_used_up_, true)) target_.held -= bytes_;
  }

 private:
  Target& target_;
  std::uint64_t id_;
  int64_t bytes_;
  bool is_used_up_ = false;
};

/// A batch, or a round of a loop, which is sent with its first run.
class RemoteBatch final : public engine::Executable, public engine::LoopExecutable {
 public:
  RemoteBatch(Target& target, const compiler::Plan& plan, const ir::Graph& graph, const engine::Loop* loop)
      : target_(target), definition_(target.command()), run_bytes_(run_bytes(plan, graph)) {
    wire::Define& batch = *definition_.mutable_define() = encode(graph);
    if (batch.nodes_size() > kMostNodes)
      fail("a batch has {} primitives, and a server's limit is {}", batch.nodes_size(), kMostNodes);
    batch.set_batch(target.connection.new_id());
    if (loop) *batch.mutable_loop() = encode(*loop);
    for (ir::NodeId id = 0; id < std::ssize(graph); ++id) {
      const ir::Node& node = graph[id];
      if (has_tensor(node)) ports_.push_back({id, node.prim == ir::Prim::Input, node.held, node.bytes()});
    }
  }
  ~RemoteBatch() override { target_.connection.forget_batch(definition_.define().batch()); }

  void run(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> arguments) override {
    run(buffers, arguments, 1);
  }

  void run(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> arguments, int64_t count) override {
    target_.require_room(run_bytes_);
    const auto input = [&](const Port& port) -> auto& { return static_cast<RemoteBuffer&>(**buffers[port.node]); };
    ids_.clear();
    for (const Port& port : ports_) ids_.push_back(port.is_input ? input(port).id() : target_.connection.new_id());

    wire::Command command;
    wire::Run& run = *command.mutable_run();
    run.set_batch(definition_.define().batch());
    run.mutable_tensors()->Add(ids_.begin(), ids_.end());
    run.mutable_arguments()->Add(arguments.begin(), arguments.begin() + definition_.define().argument_count());
    run.set_rounds(count);
    Connection::Outbox outbox(target_.connection);
    outbox.define(definition_);
    outbox.add(std::move(command));
    outbox.send();

    for (std::size_t i = 0; i < ports_.size(); ++i) {
      const Port& port = ports_[i];
      if (!port.is_input) *buffers[port.node] = make_ref<RemoteBuffer>(target_, ids_[i], port.bytes);
      if (!port.held) input(port).use_up();
    }
  }

 private:
  struct Port {
    ir::NodeId node;
    bool is_input;
    bool held;
    std::size_t bytes;
  };

  Target& target_;
  wire::Command definition_;
  const int64_t run_bytes_;
  std::vector<Port> ports_;
  std::vector<std::uint64_t> ids_;
};

class RemoteBackend final : public engine::Backend {
 public:
  RemoteBackend(Connection& connection, int index) : target_{connection, index, connection.welcome().devices(index)} {}

  std::unique_ptr<engine::Executable> compile(const compiler::Plan& plan, ir::Graph graph) override {
    return std::make_unique<RemoteBatch>(target_, plan, graph, nullptr);
  }
  std::unique_ptr<engine::LoopExecutable> compile_loop(const compiler::Plan& plan, ir::Graph graph,
                                                       engine::Loop loop) override {
    return std::make_unique<RemoteBatch>(target_, plan, graph, &loop);
  }

  /// A CPU has everything. Any other device is asked once.
  bool supports(ir::Prim prim, std::span<const engine::Source> operands,
                const ir::Attributes& /*attributes*/) const override {
    if (ir::info(prim).wire_id == ir::kNeverSent) return false;
    if (target_.offer.id() == "cpu" || is_forked()) return true;
    const DType dtype = operands[0].dtype;
    const Shape& shape = *operands[0].shape;
    std::vector<ir::Word> key{encode(prim), encode(dtype)};
    key.insert(key.end(), shape.begin(), shape.end());
    if (const std::lock_guard guard(mutex_); const bool* known = supported_.find(key)) return *known;

    wire::Command command = target_.command();
    command.mutable_supports()->set_prim(encode(prim));
    command.mutable_supports()->set_dtype(encode(dtype));
    command.mutable_supports()->mutable_shape()->Add(shape.begin(), shape.end());
    const bool supported = target_.connection.ask(std::move(command)).supported();
    const std::lock_guard guard(mutex_);
    if (!supported_.find(key)) supported_.insert(key, supported);
    return supported;
  }

  /// Nothing is urgent: a run does not wait, so it would not make a timer honest.
  engine::FlushLimits limits() const override {
    const auto sane = [](int64_t limit) { return std::clamp<int64_t>(limit, 1, int64_t{1} << 56); };
    const int64_t work = sane(target_.offer.pending_work());
    return {.urgent_work = work, .pending_work = work, .pending_bytes = sane(target_.offer.pending_bytes())};
  }

  bool has_room(int64_t bytes) override { return target_.has_room(bytes); }

  Ref<Buffer> upload(const void* source, DType dtype, int64_t count) override {
    const std::size_t bytes = count * itemsize(dtype);
    target_.require_room(static_cast<int64_t>(bytes));
    const std::uint64_t id = target_.connection.new_id();
    wire::Command create = target_.command();
    create.mutable_create()->set_tensor(id);
    create.mutable_create()->set_dtype(encode(dtype));
    create.mutable_create()->set_count(count);
    Connection::Outbox outbox(target_.connection);
    outbox.add(std::move(create));
    for (std::size_t sent = 0; sent < bytes; sent += kChunkBytes) {
      wire::Command chunk;
      chunk.set_elements(static_cast<const char*>(source) + sent, std::min(kChunkBytes, bytes - sent));
      outbox.add(std::move(chunk));
    }
    return make_ref<RemoteBuffer>(target_, id, bytes);
  }

  void download(void* destination, const Buffer& source, std::size_t offset, std::size_t bytes) override {
    wire::Command command;
    command.mutable_read()->set_tensor(static_cast<const RemoteBuffer&>(source).id());
    command.mutable_read()->set_offset(offset);
    command.mutable_read()->set_length(bytes);
    target_.connection.ask(std::move(command), {static_cast<std::byte*>(destination), bytes});
  }

  void synchronize() override { target_.connection.ask(plain(&wire::Command::mutable_synchronize)); }
  bool is_lost() const override { return target_.connection.is_given_up(); }

  DeviceInfo info() override {
    const wire::Device& offer = target_.offer;
    return {.name = offer.name(),
            .libraries = offer.libraries(),
            .total_memory = offer.total_memory(),
            .free_memory = measure().free(),
            .processors = offer.processors(),
            .major = offer.capability_major(),
            .minor = offer.capability_minor()};
  }

  MemoryUse memory_use() override {
    const wire::Memory memory = measure();
    return {memory.allocated(), memory.peak(), memory.device_cached()};
  }
  void reset_peak_memory() override { tell(&wire::Command::mutable_reset_peak); }
  void empty_cache() override { tell(&wire::Command::mutable_empty_cache); }

 private:
  using PlainKind = wire::Nothing* (wire::Command::*)();
  static constexpr std::size_t kMostAnswersKept = 4096;

  wire::Command plain(PlainKind kind) const {
    wire::Command command = target_.command();
    (command.*kind)();
    return command;
  }

  void tell(PlainKind kind) {
    Connection::Outbox outbox(target_.connection);
    outbox.add(plain(kind));
    outbox.send();
  }

  wire::Memory measure() { return target_.connection.ask(plain(&wire::Command::mutable_measure)).memory(); }

  Target target_;
  mutable std::mutex mutex_;
  mutable engine::BoundedCache<bool> supported_{kMostAnswersKept, 16 * kMostAnswersKept};
};

}  // namespace

std::unique_ptr<engine::Backend> make_backend(Connection& connection, int index) {
  return std::make_unique<RemoteBackend>(connection, index);
}

}  // namespace treadle::remote
