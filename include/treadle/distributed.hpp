#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "treadle/nn/module.hpp"

// Training in several processes, the ranks, which `torchrun` or `mpirun` starts. Without either there is one.
//
//     distributed::init_process_group();
//     const distributed::DataParallel parallel(model);
//     ...
//     loss.backward();  // every rank now has the mean gradient
//
// All ranks must make the same calls in the same order, with tensors of one shape and dtype. Where they do not, or
// where one has exited, the call fails on every rank.

namespace treadle::distributed {

namespace detail {
class Delivery;
class Membership;
}  // namespace detail

struct Options {
  /// Otherwise CUDA tensors go through the host, as those of other accelerators do, and ranks may share a GPU.
  bool use_nccl = true;
  /// How long a rank waits for the others to make the same call.
  std::chrono::duration<double> timeout = std::chrono::minutes(30);
  /// Unless `mpirun` started the ranks, they meet at this address of rank 0's machine. What is not given comes from
  /// MASTER_ADDR, MASTER_PORT, RANK and WORLD_SIZE.
  std::string host{};
  std::optional<int> port{};
  std::optional<int> rank{};
  std::optional<int> world_size{};
};

/// Some of the ranks, numbered from 0 among themselves. The default is all of them.
struct Group {
  std::shared_ptr<detail::Membership> membership{};
};

/// Joins the other ranks. Unless the number of threads was chosen, this rank keeps to its share of the machine's cores.
void init_process_group(const Options& options = {});
/// Waits for no other rank, so it is safe while handling an error. A program need not call it.
void destroy_process_group();
bool is_initialized();

/// Every rank calls it, with the same `ranks`. Those that are not among them get nothing.
std::optional<Group> new_group(const std::vector<int>& ranks);

int get_rank(const Group& group = {});
int get_world_size(const Group& group = {});
/// The rank among those on this machine: the index of the GPU to use.
int get_local_rank();

enum class ReduceOp : std::uint8_t { Sum, Average, Product, Min, Max, BitwiseAnd, BitwiseOr, BitwiseXor };

// No gradient flows through these.

/// Returns when every rank has called it and finished its pending work.
void barrier(const Group& group = {});
/// Replaces `tensor` by its combination over all ranks. Numbers of under 32 bits are combined in 32 and rounded once.
void all_reduce(const Tensor& tensor, ReduceOp op = ReduceOp::Sum, const Group& group = {});
/// Replaces `tensor` by that of the rank `source`.
void broadcast(const Tensor& tensor, int source, const Group& group = {});
/// Every rank's `tensor`, along a new first dimension.
Tensor all_gather(const Tensor& tensor, const Group& group = {});
/// Sends `inputs[r]` to each rank r, and writes what that sends to `outputs[r]`. The tensors have one dtype and any
/// sizes, and an undefined one stands for no elements. Gathering and scattering are cases of this.
void all_to_all(const Tensors& outputs, const Tensors& inputs, const Group& group = {});

/// A tensor on its way to or from one other rank.
struct Request {
  /// Returns when it has been received.
  void wait() const;

  std::shared_ptr<detail::Delivery> delivery;
};

/// Sends the elements that `tensor` has now. Messages with one `tag` between two ranks arrive in order.
Request isend(const Tensor& tensor, int receiver, int tag = 0, const Group& group = {});
/// `wait` writes to `tensor`.
Request irecv(const Tensor& tensor, int sender, int tag = 0, const Group& group = {});

/// Batch norm in training, whose batch is that of all the ranks together, in the backward pass too. Any of the
/// statistics and weights may be undefined.
Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, double momentum, double eps, const Group& group = {});

struct DataParallelOptions {
  /// Starts from rank 0's parameters and buffers.
  bool init_sync = true;
  /// Rank 0's buffers, such as a batch norm's statistics, go to the others along with the gradients.
  bool broadcast_buffers = true;
  /// Gradients are joined into messages of up to this size.
  int64_t bucket_bytes = int64_t{25} << 20;
  Group group{};
};

/// For as long as this lives, a backward pass that reaches the model ends by averaging its gradients over the ranks.
/// A gradient that a rank lacks counts as zero; one that all lack stays undefined.
class DataParallel {
 public:
  explicit DataParallel(const nn::Module& model, const DataParallelOptions& options = {});
  DataParallel(const Tensors& parameters, Tensors buffers, const DataParallelOptions& options = {});

  /// For a model whose tensors have been replaced since, or have come to require gradients.
  void track(const Tensors& parameters, Tensors buffers);

  /// While this is off, gradients add up on each rank, and the next pass that syncs averages their sum.
  void set_sync(bool enabled);
  bool syncs() const;

 private:
  class Replica;
  std::shared_ptr<Replica> replica_;
};

}  // namespace treadle::distributed
