#include "program/program.hpp"

#include <algorithm>

#include "c_api/boundary.hpp"
#include "treadle/modes.hpp"

using namespace treadle;
using namespace treadle::c_api;

struct treadle_program {
  jit::Program program;
};

namespace {

const jit::Program& program_of(const treadle_program* handle) { return required(handle, "program").program; }

const program::Code& code_of(const treadle_program* handle) { return jit::code_of(program_of(handle)); }

void describe(const std::vector<program::Port>& ports, size_t index, const char** name, treadle_dtype* dtype,
              const int64_t** shape, size_t* rank) {
  if (index >= ports.size()) fail(ErrorKind::Index, "`index` is {}, but the program has only {}", index, ports.size());
  const program::Port& port = ports[index];
  if (name) *name = port.name.c_str();
  if (dtype) *dtype = port.is_known ? static_cast<treadle_dtype>(port.dtype) : TREADLE_ANY_DTYPE;
  if (shape) *shape = port.shape.data();
  if (rank) *rank = port.shape.size();
}

treadle_status run(const treadle_program* program, treadle_tensor** outputs, size_t output_count, const auto& inputs) {
  return guarded([&] {
    const std::span places = required_array(outputs, output_count, "outputs");
    std::ranges::fill(places, nullptr);
    if (const size_t count = code_of(program).outputs.size(); count != output_count)
      fail(ErrorKind::Value, "the program has {} outputs, but the call expects {}", count, output_count);
    const NoGrad no_grad;
    detail::SmallVector<std::unique_ptr<treadle_tensor>, 4> made;
    for (Tensor& result : program_of(program).run(inputs()))
      made.push_back(std::make_unique<treadle_tensor>(std::move(result)));
    std::ranges::transform(made, places.begin(), [](auto& handle) { return handle.release(); });
  });
}

}  // namespace

treadle_status treadle_program_load(const char* path, const char* device, treadle_program** program) {
  return guarded([&] {
    treadle_program*& made = cleared(program, "program");
    const auto place = device ? std::optional<Device>(device) : std::nullopt;
    made = new treadle_program{jit::load(required_text(path, "path"), place)};
  });
}

void treadle_program_free(treadle_program* program) { delete program; }

treadle_status treadle_program_save(const treadle_program* program, const char* path) {
  return guarded([&] { program_of(program).save(required_text(path, "path")); });
}

treadle_status treadle_program_device(const treadle_program* program, const char** name) {
  return guarded([&] { required(name, "name") = name_of(program_of(program).device()); });
}

treadle_status treadle_program_to(treadle_program* program, const char* device) {
  return guarded([&] { required(program, "program").program.to(required_text(device, "device")); });
}

treadle_status treadle_program_input_count(const treadle_program* program, size_t* count) {
  return guarded([&] { required(count, "count") = code_of(program).inputs.size(); });
}

treadle_status treadle_program_output_count(const treadle_program* program, size_t* count) {
  return guarded([&] { required(count, "count") = code_of(program).outputs.size(); });
}

treadle_status treadle_program_input(const treadle_program* program, size_t index, const char** name,
                                     treadle_dtype* dtype, const int64_t** shape, size_t* rank) {
  return guarded([&] { describe(code_of(program).inputs, index, name, dtype, shape, rank); });
}

treadle_status treadle_program_output(const treadle_program* program, size_t index, const char** name,
                                      treadle_dtype* dtype, const int64_t** shape, size_t* rank) {
  return guarded([&] { describe(code_of(program).outputs, index, name, dtype, shape, rank); });
}

treadle_status treadle_program_run(const treadle_program* program, treadle_tensor* const* inputs, size_t input_count,
                                   treadle_tensor** outputs, size_t output_count) {
  return run(program, outputs, output_count, [&] { return tensors_of(inputs, input_count, "inputs"); });
}

treadle_status treadle_program_run_named(const treadle_program* program, const char* const* names,
                                         treadle_tensor* const* inputs, size_t input_count, treadle_tensor** outputs,
                                         size_t output_count) {
  return run(program, outputs, output_count, [&] {
    std::vector<std::string> given;
    for (const char* name : required_array(names, input_count, "names"))
      given.emplace_back(required_text(name, "names"));
    const std::vector<std::size_t> places = jit::places_of_inputs(code_of(program), given);
    const Tensors tensors = tensors_of(inputs, input_count, "inputs");
    Tensors ordered(input_count);
    for (size_t i = 0; i < input_count; ++i) ordered[places[i]] = tensors[i];
    return ordered;
  });
}

treadle_status treadle_program_to_string(const treadle_program* program, char** text) {
  return guarded([&] {
    char*& made = cleared(text, "text");
    made = copy_of(jit::to_string(program_of(program)));
  });
}
