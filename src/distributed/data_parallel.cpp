#include <algorithm>
#include <atomic>

#include "autograd/after_backward.hpp"
#include "core/fail.hpp"
#include "distributed/group.hpp"
#include "engine/op_call.hpp"
#include "treadle/autograd.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/view.hpp"

namespace treadle::distributed {
namespace {

constexpr const char* kName = "DistributedDataParallel";

/// Groups of one device and dtype. A tensor of more than `most_bytes` has one to itself.
std::vector<Tensors> buckets_of(const Tensors& tensors, int64_t most_bytes) {
  std::vector<Tensors> buckets;
  std::vector<int64_t> filled;
  for (const Tensor& x : tensors) {
    const auto bytes = static_cast<int64_t>(x.numel() * itemsize(x.dtype()));
    std::size_t b = 0;
    while (b < buckets.size() && (filled[b] + bytes > most_bytes || buckets[b][0].dtype() != x.dtype() ||
                                  buckets[b][0].device() != x.device()))
      ++b;
    buckets.resize(std::max(buckets.size(), b + 1));
    filled.resize(buckets.size());
    buckets[b].push_back(x);
    filled[b] += bytes;
  }
  return buckets;
}

/// Joins each bucket into a vector, and writes back what `exchange` gives for it.
template <class Exchange>
void exchange_in_buckets(const Tensors& tensors, int64_t most_bytes, const Exchange& exchange) {
  for (const Tensors& bucket : buckets_of(tensors, most_bytes)) {
    Tensors pieces;
    for (const Tensor& x : bucket) pieces.push_back(flatten(x));
    const Tensor own = cat(pieces);
    const Tensor result = exchange(own);
    if (result.is_same(own)) continue;
    int64_t start = 0;
    for (const Tensor& x : bucket) {
      // Hidden from autograd, since a graph that waits for its own backward pass may have saved a buffer.
      x.data().copy_(view(narrow(result, 0, start, x.numel()), x.shape()));
      start += x.numel();
    }
  }
}

Tensors without_names(const nn::NamedTensors& named) {
  Tensors tensors;
  for (const auto& [name, tensor] : named) tensors.push_back(tensor);
  return tensors;
}

}  // namespace

class DataParallel::Replica : public std::enable_shared_from_this<Replica> {
 public:
  explicit Replica(const DataParallelOptions& options) : options_(options) {}
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica() { forget_parameters(); }

  void track(const Tensors& parameters, Tensors buffers) {
    buffers_ = std::move(buffers);
    if (!std::ranges::equal(parameters, parameters_, &Tensor::is_same)) {
      forget_parameters();
      parameters_ = parameters;
      unhooks_.resize(parameters.size());
    }
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (unhooks_[i] || !parameters[i].requires_grad()) continue;
      unhooks_[i] = autograd::register_hook(parameters[i], [weak = weak_from_this()](const Tensor& /*gradient*/) {
        if (const auto self = weak.lock(); self && self->syncs)
          autograd::after_backward(self.get(), [self] { self->average(); });
        return Tensor();
      });
    }
  }

  void start_from_rank_zero() {
    // The ranks of a group count alike, so those that come to the gradients of different models notice.
    name_ = fmt::format("model {}", ++membership_of(options_.group)->model_count);
    membership_of(options_.group)
        ->meet(fmt::format("share a model of {} parameters and {} buffers", parameters_.size(), buffers_.size()));
    for (const auto& [kind, tensors] : {std::pair("parameter", &parameters_), std::pair("buffer", &buffers_)}) {
      for (std::size_t i = 0; i < tensors->size(); ++i) {
        const Tensor& x = (*tensors)[i];
        const Tensor result = received(x, 0, options_.group, fmt::format("{} {}", kind, i));
        if (!result.is_same(x)) x.detach().copy_(result);
      }
    }
  }

  std::atomic<bool> syncs = true;

 private:
  void forget_parameters() {
    for (const auto& unhook : std::exchange(unhooks_, {})) {
      if (unhook) unhook();
    }
  }

  /// Of the parameters that have one on any rank.
  Tensors gradients() const {
    std::vector<std::int32_t> has_gradient;
    for (const Tensor& parameter : parameters_) has_gradient.push_back(parameter.grad().defined());
    const Tensor flags = from_host(has_gradient.data(), {std::ssize(has_gradient)}, DType::Int32);
    has_gradient = reduced(flags, ReduceOp::Sum, options_.group, "the uses of " + name_).to_vector<std::int32_t>();
    Tensors found;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      if (!has_gradient[i]) continue;
      if (!parameters_[i].grad().defined()) parameters_[i].set_grad(zeros_like(parameters_[i]));
      found.push_back(parameters_[i].grad());
    }
    return found;
  }

  void average() const {
    // Once the group is gone, the model is this process's own.
    if (!is_initialized() || membership_of(options_.group)->is_alone()) return;
    const OpCall call(kName);
    const NoGrad no_grad;
    exchange_in_buckets(gradients(), options_.bucket_bytes, [&](const Tensor& bucket) {
      return reduced(bucket, ReduceOp::Average, options_.group, "gradients");
    });
    if (!options_.broadcast_buffers) return;
    exchange_in_buckets(buffers_, options_.bucket_bytes,
                        [&](const Tensor& bucket) { return received(bucket, 0, options_.group, "buffers"); });
  }

  const DataParallelOptions options_;
  std::string name_ = "a model";
  Tensors parameters_;
  Tensors buffers_;
  /// For each parameter; empty for one that has never required a gradient.
  std::vector<std::function<void()>> unhooks_;
};

DataParallel::DataParallel(const nn::Module& model, const DataParallelOptions& options)
    : DataParallel(model.parameters(), without_names(model.named_buffers()), options) {}

DataParallel::DataParallel(const Tensors& parameters, Tensors buffers, const DataParallelOptions& options)
    : replica_(std::make_shared<Replica>(options)) {
  const OpCall call(kName);
  if (options.bucket_bytes < 0) fail(ErrorKind::Value, "a bucket's size must not be negative");
  replica_->track(parameters, std::move(buffers));
  if (options.init_sync) replica_->start_from_rank_zero();
}

void DataParallel::track(const Tensors& parameters, Tensors buffers) {
  replica_->track(parameters, std::move(buffers));
}

void DataParallel::set_sync(bool enabled) { replica_->syncs = enabled; }
bool DataParallel::syncs() const { return replica_->syncs; }

}  // namespace treadle::distributed
