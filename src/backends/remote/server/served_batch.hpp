#pragma once

#include <functional>

#include "backends/remote/server/confine.hpp"
#include "backends/remote/server/offer.hpp"
#include "backends/remote/wire.hpp"
#include "ir/verify.hpp"

namespace treadle::remote {

/// The buffers of `Confined::FaultState`; null until a batch needs them.
struct FaultBuffers {
  Ref<Buffer> id;
  Ref<Buffer> value;
};

/// A batch that a client has defined.
class ServedBatch {
 public:
  /// A node that a run is given a tensor for, or gives one.
  struct Port {
    bool is_input;
    bool held;
    DType dtype;
    int64_t count;
  };

  /// Throws `ErrorKind::Value` if the definition breaks a rule.
  ServedBatch(const wire::Define& definition, OfferedDevice& device);

  const std::vector<Port>& ports() const { return ports_; }
  /// Throws `ErrorKind::Value` unless the batch may run with these.
  void verify(std::span<const ir::Word> arguments, int64_t rounds) const;

  /// Sets the results among `buffers`, which has one for each port. If an input is missing or memory runs out, those
  /// that do not depend on that are still set, unless this is a loop. A loop is given up once `is_abandoned()`.
  void run(std::span<Ref<Buffer>> buffers, std::span<const ir::Word> arguments, int64_t rounds, Account& account,
           FaultBuffers& faults, const std::function<bool()>& is_abandoned);

 private:
  /// One of the two executables, and what it costs.
  struct Compiled {
    std::unique_ptr<engine::Executable> batch;
    std::unique_ptr<engine::LoopExecutable> loop;
    Account::Charge tables;
    int64_t planned_bytes = 0;
    int64_t run_bytes = 0;
  };

  Compiled compile(ir::Graph graph, Account& account) const;
  void run_whole(std::span<Ref<Buffer>* const> buffers, int64_t rounds, Account& account,
                 const std::function<bool()>& is_abandoned);
  /// Returns the first error.
  std::optional<Error> run_in_parts(std::span<Ref<Buffer>*> buffers, Account& account);
  void run_loop(std::span<Ref<Buffer>* const> buffers, int64_t rounds, const std::function<bool()>& is_abandoned);

  OfferedDevice& device_;
  std::vector<Port> ports_;
  std::vector<ir::NodeId> port_nodes_;
  ir::OffsetBounds bounds_{0};
  Confined confined_;
  std::optional<engine::Loop> loop_;

  /// From the first run that has the memory.
  std::optional<Compiled> compiled_;
  std::vector<ir::Word> arguments_;
};

}  // namespace treadle::remote
