#include "treadle/runtime.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <random>

#include "core/fail.hpp"
#include "core/stable_hash.hpp"
#include "core_types.hpp"
#include "engine/backend.hpp"
#include "engine/engine.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/view.hpp"
#include "treadle/printing.hpp"

// Devices, settings, counts and random streams.

namespace treadle::python {
namespace {

using namespace nb::literals;

DeviceType type_of(nb::handle device) { return to_device(device).type; }

/// Negative seeds wrap, as PyTorch's do.
std::uint64_t seed_of(nb::handle seed) { return PyLong_AsUnsignedLongLongMask(nb::int_(seed).ptr()); }

/// As PyTorch's for a GPU, whose offset must be a multiple of 4. The counter's two highest bits are free for the rest.
Tensor state_of(const Generator& generator) {
  Generator::State state = generator.state();
  state.counter = (state.counter >> 2 << 2) | state.counter << 62;
  return from_host(&state, {sizeof state}, DType::UInt8);
}

/// The state of PyTorch's generator for the CPU. It no longer uses two of the fields, and Treadle's place goes there.
struct Twister {
  static constexpr std::uint64_t kMark = 0x3f74726561646c65;

  std::uint64_t seed = 0;
  std::int32_t words_left = 1;
  std::int32_t is_seeded = 1;
  std::uint64_t next_word = 0;
  std::array<std::uint64_t, 624> words{};
  std::uint64_t counter = 0;
  std::uint64_t spare_normal = 0;
  std::uint64_t mark = kMark;
  std::uint64_t has_spare_normal = 0;
  /// Older versions end before this.
  std::uint64_t spare_float_normal = 0;
};

/// A state that PyTorch accepts, and goes on from with a stream of its own.
Tensor twister_of(const Generator& generator) {
  const Generator::State state = generator.state();
  Twister twister{.seed = state.seed, .counter = state.counter};
  std::mt19937_64 words(stable_hash({reinterpret_cast<const char*>(&state), sizeof state}));
  for (std::uint64_t& word : twister.words) word = words() >> 32;
  return from_host(&twister, {sizeof twister}, DType::UInt8);
}

/// PyTorch's own twister cannot be continued here. Its state keeps its seed, and the rest picks a place in that seed's
/// stream.
Generator::State from_twister(const std::vector<std::uint8_t>& bytes) {
  Twister twister;
  std::memcpy(&twister, bytes.data(), bytes.size());
  if (twister.is_seeded != 1) fail("set_state: this has the size of PyTorch's random state, but is none");
  if (twister.mark == Twister::kMark) return {twister.seed, twister.counter};
  // Far from the counter's end, and so from wrapping.
  return {twister.seed, stable_hash({reinterpret_cast<const char*>(bytes.data()), bytes.size()}) >> 2};
}

void restore(const Generator& generator, nb::handle bytes) {
  constexpr int64_t kTwisterBytes[] = {offsetof(Twister, spare_float_normal), sizeof(Twister)};
  // Older versions of PyTorch put that many unused bytes before the seed and the offset of a GPU.
  constexpr int64_t kCudaFiller = 800;
  Tensor saved = to_tensor(bytes);
  if (saved.dtype() == DType::UInt8 && std::ranges::count(kTwisterBytes, saved.numel()) > 0)
    return generator.set_state(from_twister(saved.to_vector<std::uint8_t>()));
  if (saved.shape() == Shape{kCudaFiller + sizeof(Generator::State)})
    saved = narrow(saved, 0, kCudaFiller, sizeof(Generator::State));
  Generator::State state;
  if (saved.dtype() != DType::UInt8 || saved.numel() != sizeof state) {
    fail("set_state: a random state is {} or {} uint8 values, not {} {}", sizeof(Twister), sizeof state, saved.dtype(),
         saved.shape());
  }
  saved.read(&state, DType::UInt8);
  state.counter = (state.counter << 2 >> 2) | state.counter >> 62;
  generator.set_state(state);
}

void define_generator(nb::module_& module) {
  constexpr std::uint64_t kUnseeded = 0x74726561646c65;
  nb::class_<Generator>(module, "Generator", "A stream of random numbers, the same on every device.")
      .def(
          "__init__",
          [](Generator* self, nb::handle device) {
            to_device(device);
            new (self) Generator(kUnseeded);
          },
          "device"_a = "cpu")
      .def(
          "manual_seed",
          [](nb::handle self, nb::handle seed) {
            nb::cast<const Generator&>(self).manual_seed(seed_of(seed));
            return nb::borrow(self);
          },
          "seed"_a)
      .def("seed",
           [](const Generator& self) {
             self.manual_seed(seed_of(nb::module_::import_("secrets").attr("randbits")(63)));
             return self.state().seed;
           })
      .def("initial_seed", [](const Generator& self) { return self.state().seed; })
      .def("get_state", twister_of)
      .def(
          "set_state",
          [](nb::handle self, nb::handle state) {
            restore(nb::cast<const Generator&>(self), state);
            return nb::borrow(self);
          },
          "new_state"_a)
      .def_prop_ro("device", [](const Generator& /*self*/) { return kCpu; })
      .def("__getstate__", state_of)
      .def("__setstate__", [](Generator* self, nb::handle state) { restore(*new (self) Generator(kUnseeded), state); })
      .attr("__module__") = "treadle";
  module.attr("default_generator") = nb::cast(default_generator(), nb::rv_policy::copy);
}

void define_devices(nb::module_& module) {
  nb::class_<DeviceInfo>(module, "DeviceInfo")
      .def_ro("name", &DeviceInfo::name)
      .def_ro("libraries", &DeviceInfo::libraries)
      .def_ro("total_memory", &DeviceInfo::total_memory)
      .def_ro("free_memory", &DeviceInfo::free_memory)
      .def_ro("processors", &DeviceInfo::processors)
      .def_ro("major", &DeviceInfo::major)
      .def_ro("minor", &DeviceInfo::minor);
  nb::class_<MemoryUse>(module, "MemoryUse")
      .def_ro("allocated", &MemoryUse::allocated)
      .def_ro("peak", &MemoryUse::peak)
      .def_ro("cached", &MemoryUse::cached);
  module.def(
      "devices",
      [] {
        nb::list all;
        for (const Device device : devices()) all.append(wrap(device));
        return all;
      },
      "Every usable device, the CPU first.");
  module.def("best_device", best_device);
  module.def("device_count", [](nb::handle type) { return device_count(type_of(type)); });
  module.def("why_unavailable", [](nb::handle type) { return why_unavailable(type_of(type)); });
  module.def("current_device", [](nb::handle type) { return current_device(type_of(type)); });
  module.def("set_current_device", [](nb::handle device) { set_current_device(to_device(device)); });
  module.def("default_device", default_device);
  module.def(
      "set_default_device", [](nb::handle device) { set_default_device(device.is_none() ? kCpu : to_device(device)); },
      "device"_a.none(), "Sets where this thread's new tensors go.");
  module.def("device_info", [](nb::handle device) { return device_info(to_device(device)); });
  module.def("memory_use", [](nb::handle device) { return memory_use(to_device(device)); });
  module.def("reset_peak_memory", [](nb::handle device) { reset_peak_memory(to_device(device)); });
  module.def("empty_cache", [](nb::handle device) { empty_cache(to_device(device)); });
  module.def(
      "synchronize", [](nb::handle device) { device.is_none() ? synchronize() : synchronize(to_device(device)); },
      "device"_a = nb::none(), "Runs all pending work, and waits for it.");
  const nb::call_guard<nb::gil_scoped_release> waits;
  nb::class_<engine::Marker>(module, "Marker")
      .def("is_reached", &engine::Marker::is_reached)
      .def("wait", &engine::Marker::wait, waits)
      .def("nanoseconds_until", &engine::Marker::nanoseconds_until, "later"_a, waits);
  module.def("mark", [](nb::handle device) { return engine::mark(to_device(device)); });
}

void define_settings(nb::module_& module) {
  nb::class_<Precision>(module, "Precision")
      .def(nb::init<bool, bool>(), "tf32_matmul"_a = false, "tf32_convolution"_a = true)
      .def_rw("tf32_matmul", &Precision::tf32_matmul)
      .def_rw("tf32_convolution", &Precision::tf32_convolution);
  module.def("precision", precision);
  module.def("set_precision", set_precision);
  module.def("num_threads", num_threads, "The number of threads that a CPU kernel may use.");
  module.def("set_num_threads", set_num_threads, "Sets the number of threads that a CPU kernel may use.");
  module.def("default_dtype", default_dtype, "The dtype of floating tensors that are made without one.");
  module.def("set_default_dtype", set_default_dtype, "Sets the dtype of floating tensors that are made without one.");
  module.def("autocast_dtype", [](nb::handle type) { return autocast_dtype(type_of(type)); });
  module.def(
      "set_autocast_dtype",
      [](nb::handle type, nb::handle dtype) { set_autocast_dtype(type_of(type), as_dtype(dtype)); }, "type"_a,
      "dtype"_a.none());
  module.def(
      "stats",
      [] {
        const Stats counts = stats();
        nb::dict named;
        named["flushes"] = counts.flushes;
        named["kernels"] = counts.kernels;
        named["plans"] = counts.plans;
        named["bindings"] = counts.bindings;
        named["packings"] = counts.packings;
        named["epilogues"] = counts.epilogues;
        named["appends"] = counts.appends;
        named["channels_last"] = counts.channels_last;
        named["compiles"] = counts.compiles;
        named["fallbacks"] = counts.fallbacks;
        named["launches"] = counts.launches;
        named["graph_launches"] = counts.graph_launches;
        named["captures"] = counts.captures;
        named["failed_captures"] = counts.failed_captures;
        named["library_calls"] = counts.library_calls;
        named["library_fallbacks"] = counts.library_fallbacks;
        named["waits"] = counts.waits;
        return named;
      },
      "Running counts of the engine's work, such as flushes, kernels, plans, compiles and a GPU's launches.");
}

const Section kSection{[](nb::module_& module) {
  define_generator(module);
  define_devices(module);
  define_settings(module);
  module.def(
      "print_options",
      [] {
        const PrintOptions now = print_options();
        return nb::module_::import_("builtins")
            .attr("dict")("precision"_a = now.precision, "threshold"_a = now.threshold, "edgeitems"_a = now.edge_items,
                          "linewidth"_a = now.line_width, "sci_mode"_a = now.scientific);
      },
      "The arguments of set_printoptions that restore the present options.");
}};

}  // namespace
}  // namespace treadle::python
