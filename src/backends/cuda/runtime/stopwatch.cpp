#include "backends/cuda/runtime/stopwatch.hpp"

#include <mutex>

#include "backends/cuda/runtime/gpu.hpp"
#include "engine/profiling.hpp"

namespace treadle::cuda {
namespace {

std::shared_ptr<CUevent_st> record_event() {
  CUevent made = nullptr;
  check(driver().cuEventCreate(&made, CU_EVENT_DEFAULT), "create an event");
  std::shared_ptr<CUevent_st> event(made, [](CUevent old) {
    if (!is_forked()) driver().cuEventDestroy(old);
  });
  check(driver().cuEventRecord(made, kStream), "record an event");
  return event;
}

int64_t nanoseconds_between(CUevent start, CUevent end) {
  float milliseconds = 0;
  check(driver().cuEventElapsedTime(&milliseconds, start, end), "time its work");
  return static_cast<int64_t>(milliseconds * 1e6);
}

class EventMarker final : public engine::Marker {
 public:
  explicit EventMarker(CUcontext context) : context_(context), event_(record_event()) {}

  bool is_reached() const override {
    const ContextScope scope(context_);
    const CUresult result = driver().cuEventQuery(event_.get());
    if (result != CUDA_ERROR_NOT_READY) check(result, "look at an event");
    return result == CUDA_SUCCESS;
  }

  void wait() const override {
    const ContextScope scope(context_);
    check(driver().cuEventSynchronize(event_.get()), "finish its work");
  }

  int64_t nanoseconds_until(const Marker& later) const override {
    wait();
    later.wait();
    const ContextScope scope(context_);
    return nanoseconds_between(event_.get(), dynamic_cast<const EventMarker&>(later).event_.get());
  }

 private:
  CUcontext context_;
  std::shared_ptr<CUevent_st> event_;
};

}  // namespace

std::unique_ptr<engine::Marker> mark_stream(CUcontext context) {
  const ContextScope scope(context);
  return std::make_unique<EventMarker>(context);
}

struct Stopwatch::Anchor {
  /// The last event that was read, and its time. A float32 from one to the next keeps more digits than from the first.
  Event event;
  int64_t time = 0;
  std::mutex mutex;
};

Stopwatch::Stopwatch(Gpu& gpu) : context_(gpu.context), anchor_(gpu.anchor.lock()) {
  if (!anchor_) gpu.anchor = anchor_ = std::make_shared<Anchor>();
}

void Stopwatch::start(int step) { laps_.push_back({step, record_event(), nullptr}); }

void Stopwatch::stop() { laps_.back().end = record_event(); }

std::vector<engine::StepTime> Stopwatch::read() const {
  if (laps_.empty()) return {};
  const ContextScope scope(context_);
  const std::lock_guard lock(anchor_->mutex);
  check(driver().cuEventSynchronize(laps_.back().end.get()), "finish its work");
  if (!anchor_->event) {
    const Event now = record_event();
    check(driver().cuEventSynchronize(now.get()), "finish its work");
    anchor_->time = engine::clock_now() - nanoseconds_between(laps_[0].start.get(), now.get());
    anchor_->event = laps_[0].start;
  }
  const auto time_of = [&](const Event& event) {
    anchor_->time += nanoseconds_between(anchor_->event.get(), event.get());
    anchor_->event = event;
    return anchor_->time;
  };
  std::vector<engine::StepTime> times;
  times.reserve(laps_.size());
  for (const Lap& lap : laps_) times.push_back({lap.step, time_of(lap.start), time_of(lap.end)});
  return times;
}

}  // namespace treadle::cuda
