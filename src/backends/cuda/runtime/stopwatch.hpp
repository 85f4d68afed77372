#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/runtime/driver.hpp"
#include "engine/backend.hpp"

namespace treadle::cuda {

class Gpu;

std::unique_ptr<engine::Marker> mark_stream(CUcontext context);

/// Times the steps of one run with events in the stream, so that the host never waits between them.
class Stopwatch {
 public:
  /// Ties the device's clock to the host's. The runs of one profile share it, so that their times agree.
  struct Anchor;

  /// The device's mutex is held for these three, and its context is current.
  explicit Stopwatch(Gpu& gpu);
  void start(int step);
  void stop();

  /// Waits for the device.
  std::vector<engine::StepTime> read() const;

 private:
  using Event = std::shared_ptr<CUevent_st>;
  struct Lap {
    int step;
    Event start;
    Event end;
  };

  CUcontext context_;
  std::shared_ptr<Anchor> anchor_;
  std::vector<Lap> laps_;
};

}  // namespace treadle::cuda
