#include "engine/doubts.hpp"

#include <bit>
#include <mutex>

#include "core/fail.hpp"
#include "engine/batch.hpp"
#include "engine/thread_state.hpp"
#include "ir/fault.hpp"

namespace treadle::engine {
namespace {

using ir::Prim;
using enum DType;

const Shape kOneElement{1};

Source whole(const Ref<Value>& value, const Shape& shape = kOneElement) { return {value.get(), value->dtype, &shape}; }
Source scalar(int64_t word, const Shape& shape = kOneElement) { return {nullptr, Int64, &shape, nullptr, word}; }

/// Both are null or of one inquiry.
Ref<Doubt> joined(Ref<Doubt> a, const Ref<Doubt>& b) {
  const auto includes = [](const Doubt& x, const Doubt& y) { return (y.bits & ~x.bits) == 0 && x.latest >= y.latest; };
  if (!b || (a && includes(*a, *b))) return a;
  if (!a || includes(*b, *a)) return b;
  return make_ref<Doubt>(a->inquiry, a->bits | b->bits, std::max(a->latest, b->latest));
}

void resolve_doubt(const Doubt& doubt) {
  doubt.inquiry->close(/*is_idle=*/false);
  doubt.inquiry->raise_if_spoiled(doubt);
}

}  // namespace

Inquiry::Inquiry(Batch& batch, Ref<Value> verdict)
    : batch_(batch), faults_before_(ir::faults_raised()), verdict_(std::move(verdict)) {}

void Inquiry::record_outcome(const Source& ok, int64_t bit, int64_t number) {
  const auto record = [&](Prim prim, std::initializer_list<Source> sources, const Shape& shape = kOneElement,
                          const ir::Attributes& attributes = {}) {
    const ResultType type{&shape, ir::is_comparison(prim) ? Bool : Int64};
    Ref<Value> result;
    batch_.record(prim, sources, {&type, 1}, attributes, &result);
    return result;
  };
  const Shape& shape = *ok.shape;
  Ref<Value> mask = record(Prim::Select, {ok, scalar(0, shape), scalar(-1, shape)}, shape);
  if (mask->size > 1) mask = record(Prim::ReduceMin, {whole(mask, shape)}, kOneElement, {1, mask->size, 1});
  if (!verdict_) verdict_ = record(Prim::Copy, {scalar(0)});
  const Ref<Value> is_first = record(Prim::Eq, {whole(verdict_), scalar(0)});
  const Ref<Value> mark = record(Prim::Select, {whole(is_first), scalar(number << kBits | bit), scalar(bit)});
  verdict_ = record(Prim::Or, {whole(verdict_), whole(record(Prim::And, {whole(mark), whole(mask)}))});
}

Ref<Doubt> Inquiry::add(const Source& ok, int64_t fault) {
  const std::lock_guard guard(lock_);
  if (!is_open()) return nullptr;
  const int64_t number = std::min(count_, kLastNumber);
  const int64_t bit = int64_t{1} << count_ % kBits;
  faults_[count_++ % kBits] = fault;
  if (verdict_ && !batch_.can_use(*verdict_)) {
    verdict_ = nullptr;
    unrecorded_ |= count_ > kBits ? -1 : bit - 1;
  }
  // A verdict would be one more thing for the loop to carry, and its bit a number that changes on the host.
  if (is_in_round()) {
    unrecorded_ |= bit;
  } else {
    record_outcome(ok, bit, number);
  }
  return make_ref<Doubt>(Ref(this), bit, number);
}

bool Inquiry::may_be_reported() const { return !is_open() || ir::faults_raised() != faults_before_; }

std::optional<int64_t> Inquiry::read_verdict(const Value* verdict) const {
  if (!verdict) return 0;
  if (verdict->pending_in() || !verdict->buffer) return std::nullopt;
  int64_t word = 0;
  try {
    const Blocking blocking;
    backend(batch_.device()).download(&word, *verdict->buffer, 0, sizeof word);
  } catch (const Error& error) {
    // Only a server knows that it has not computed a value.
    if (error.kind() != ErrorKind::OutOfMemory) throw;
    return std::nullopt;
  }
  return word;
}

void Inquiry::close(bool is_idle) {
  if (state_ == State::Closed) return;
  // The lock is not held meanwhile: a flush may run the host's code, which may record a check.
  std::unique_lock guard(lock_);
  if (state_ == State::Closed) return;
  state_ = State::Closing;
  const Ref<Value> verdict = verdict_;
  guard.unlock();
  if (!is_idle) {
    batch_.flush(FlushCause::Read);
    const Blocking blocking;
    backend(batch_.device()).synchronize();
  }
  const bool has_fault = ir::faults_raised() != faults_before_;
  const std::optional<int64_t> word = has_fault ? read_verdict(verdict.get()) : 0;

  guard.lock();
  if (state_ == State::Closed) return;
  const int64_t presumed = has_fault ? (word ? unrecorded_ : -1) : 0;
  failed_ = (word.value_or(0) | presumed) & ((int64_t{1} << kBits) - 1);
  first_failed_ = presumed != 0 ? 0 : word.value_or(0) >> kBits;
  if (word != 0) verdict_ = nullptr;
  state_ = State::Closed;
}

void Inquiry::raise_if_spoiled(const Doubt& doubt) const {
  const auto bits = static_cast<std::uint64_t>(doubt.bits & failed_);
  if (bits == 0 || doubt.latest < first_failed_) return;
  const Error cause = ir::describe_fault(faults_[std::countr_zero(bits)]);
  fail(cause.kind(), "a tensor has no value, since it depends on an op that failed: {}", cause.what());
}

Ref<Value> Inquiry::take_clean_verdict() {
  const std::lock_guard guard(lock_);
  return state_ == State::Closed ? std::move(verdict_) : nullptr;
}

Ref<Doubt> doubt_about(Batch& batch, std::span<const Source> sources) {
  Ref<Doubt> all;
  for (const Source& source : sources) {
    if (!source.value || !source.value->doubt) continue;
    const Ref<Doubt>& doubt = source.value->doubt;
    if (doubt->inquiry == batch.inquiry() && doubt->inquiry->is_open()) {
      all = joined(std::move(all), doubt);
    } else {
      resolve_doubt(*doubt);
    }
  }
  return all;
}

Ref<Doubt> doubt_after_check(Batch& batch, Ref<Doubt> inherited, const Source& ok, int64_t fault) {
  Ref<Inquiry>& inquiry = batch.inquiry();
  if (inquiry) {
    if (const Ref<Doubt> own = inquiry->add(ok, fault)) return joined(std::move(inherited), own);
    // Another thread may have just closed it.
    if (inherited) resolve_doubt(*inherited);
  }
  inquiry = make_ref<Inquiry>(batch, inquiry ? inquiry->take_clean_verdict() : nullptr);
  return inquiry->add(ok, fault);
}

void pool_doubts(std::span<const Ref<Value>> round) {
  Ref<Doubt> all;
  for (const Ref<Value>& value : round) {
    if (value->pending_in() && value->doubt && value->doubt->inquiry->is_open())
      all = joined(std::move(all), value->doubt);
  }
  if (!all) return;
  for (const Ref<Value>& value : round) {
    if (value->pending_in()) value->doubt = all;
  }
}

void require_unspoiled(const Value& value, bool may_wait) {
  if (value.doubt && (may_wait || value.doubt->inquiry->may_be_reported())) resolve_doubt(*value.doubt);
}

void wait_for(Device device, const std::function<void()>& wait) {
  Ref<Inquiry> started;
  for (Batch* batch : this_thread().batches) {
    if (batch->device() == device && batch->inquiry() && batch->is_empty()) started = batch->inquiry();
  }
  wait();
  if (started) started->close(/*is_idle=*/true);
}

}  // namespace treadle::engine
