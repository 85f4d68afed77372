// Tensors from one rank to another. They go through the host, since two GPUs that each send before they receive would
// wait for each other on their one stream.

#include "core/blocking.hpp"
#include "core/fail.hpp"
#include "distributed/group.hpp"
#include "engine/op_call.hpp"
#include "tensor/host.hpp"
#include "tensor/tracing.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::distributed {

/// Each side tells the other what it expects, so that a mismatch fails on both.
class detail::Delivery {
 public:
  static constexpr int kMostTags = 1 << 28;

  Delivery(const Tensor& tensor, int other, int tag, bool is_sent, const Group& group)
      : membership_(membership_of(group)),
        target_(is_sent ? Tensor() : tensor.detach()),
        data_(is_sent ? clone(tensor.detach().cpu(), MemoryFormat::Contiguous)
                      : allocate(tensor.shape(), tensor.dtype(), kCpu)),
        own_(fmt::format("{} elements of {}", tensor.numel(), tensor.dtype())),
        other_(other) {
    check_rank(other, group);
    if (other == get_rank(group)) fail(ErrorKind::Value, "rank {} cannot exchange a message with itself", other);
    if (tag < 0 || tag >= kMostTags) fail(ErrorKind::Value, "`tag` must be from 0 to {}, not {}", kMostTags - 1, tag);
    if (data_.numel() > 0) elements_.emplace(data_);
    const std::shared_ptr<Membership> membership = membership_.lock();
    Job& job = membership->job();
    const auto piece_of = [](Intent& intent) {
      return engine::Piece{reinterpret_cast<std::byte*>(&intent), sizeof intent};
    };
    messages_.push_back(job.receive(piece_of(theirs_), other, 3 * tag + (is_sent ? 1 : 2)));
    messages_.push_back(job.send(piece_of(own_), other, 3 * tag + (is_sent ? 2 : 1)));
    if (!elements_) return;
    const engine::Piece piece{elements_->data(), data_.numel() * itemsize(data_.dtype())};
    messages_.push_back(is_sent ? job.send(piece, other, 3 * tag + 3) : job.receive(piece, other, 3 * tag + 3));
  }

  void wait(const std::shared_ptr<Delivery>& self) {
    const std::lock_guard guard(lock_);
    if (messages_.empty()) return;
    const std::shared_ptr<Membership> membership = membership_.lock();
    if (!membership) fail("the group of this message has been destroyed");
    membership->job();
    try {
      wait_for_messages(current_options().timeout);
    } catch (...) {
      membership->mark_broken();
      throw;
    }
    messages_.clear();
    elements_.reset();
    membership->release(self);
    if (target_.defined()) target_.copy_(data_);
  }

 private:
  void wait_for_messages(Seconds timeout) {
    const Blocking blocking;
    const char* const deeds[] = {"sends", "receives"};
    const bool is_received = target_.defined();
    for (const auto& message : messages_) {
      if (!message->wait(timeout)) fail("this rank has waited {} s for rank {}", timeout.count(), other_);
      // Not before its own description has gone, or the other rank would not learn of the mismatch.
      if (message != messages_[1] || theirs_ == own_) continue;
      theirs_.text.back() = '\0';
      fail("the ranks disagree: this one {} {}, but rank {} {} {}", deeds[is_received], own_.text.data(), other_,
           deeds[!is_received], theirs_.text.data());
    }
  }

  std::weak_ptr<Membership> membership_;
  Tensor target_;
  Tensor data_;
  std::optional<Computed> elements_;
  Intent own_;
  Intent theirs_;
  int other_;
  Lock lock_;
  /// Last, so that they go before their memory.
  std::vector<std::unique_ptr<Message>> messages_;
};

namespace {

Request start(const char* name, const Tensor& tensor, int other, int tag, bool is_sent, const Group& group) {
  const OpCall call(name);
  forbid_while_tracing("a message to another rank");
  const NoGrad no_grad;
  const Request request{std::make_shared<detail::Delivery>(tensor, other, tag, is_sent, group)};
  membership_of(group)->keep(request.delivery);
  return request;
}

}  // namespace

void Request::wait() const {
  const OpCall call("wait");
  const NoGrad no_grad;
  delivery->wait(delivery);
}

Request isend(const Tensor& tensor, int receiver, int tag, const Group& group) {
  return start("send", tensor, receiver, tag, true, group);
}

Request irecv(const Tensor& tensor, int sender, int tag, const Group& group) {
  return start("recv", tensor, sender, tag, false, group);
}

}  // namespace treadle::distributed
