#include "c_api/boundary.hpp"

#include <array>
#include <atomic>
#include <cstring>
#include <filesystem>

#include "core/base.hpp"

namespace treadle::c_api {
namespace {

// C's constants can never change, so the enumerations that they are cast from cannot either.
static_assert(static_cast<int>(DType::Float32) == TREADLE_FLOAT32 && kDTypeCount == TREADLE_FLOAT8_E8M0FNU + 1);
static_assert(static_cast<int>(ErrorKind::Interrupted) + 1 == TREADLE_ERROR_INTERRUPTED);

constexpr std::size_t kLongestList = 1 << 20;

/// Of a fixed size, so that it works when memory has run out, and while a thread or the process ends.
thread_local constinit std::array<char, 2048> last_error{};

treadle_status report(treadle_status status, std::string_view message) {
  std::size_t size = std::min(message.size(), last_error.size() - 1);
  const auto continues_a_character = [](char byte) { return (byte & 0xC0) == 0x80; };
  while (size > 0 && size < message.size() && continues_a_character(message[size])) --size;
  last_error[message.copy(last_error.data(), size)] = '\0';
  return status;
}

void check_length(std::size_t count, const char* name) {
  if (count > kLongestList) fail(ErrorKind::Value, "`{}` has {} items; the limit is {}", name, count, kLongestList);
}

struct DeviceName {
  Device device;
  std::string text;
  const DeviceName* next;
};
constinit std::atomic<const DeviceName*> device_names{nullptr};

}  // namespace

treadle_status report_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return report(static_cast<treadle_status>(error.kind()) + 1, error.what());
  } catch (const std::bad_alloc&) {
    return report(TREADLE_ERROR_OUT_OF_MEMORY, "out of memory");
  } catch (const std::filesystem::filesystem_error& error) {
    return report(TREADLE_ERROR_IO, error.what());
  } catch (const std::exception& error) {
    return report(TREADLE_ERROR_RUNTIME, error.what());
  } catch (...) {
    return report(TREADLE_ERROR_RUNTIME, "an exception of unknown type");
  }
}

Tensors tensors_of(treadle_tensor* const* handles, std::size_t count, const char* name) {
  check_length(count, name);
  Tensors tensors;
  tensors.reserve(count);
  for (const treadle_tensor* handle : required_array(handles, count, name)) {
    if (handle == nullptr) fail(ErrorKind::Value, "`{}[{}]` is null", name, tensors.size());
    tensors.push_back(handle->tensor);
  }
  return tensors;
}

Shape shape_of(const int64_t* sizes, std::size_t count, const char* name) {
  check_length(count, name);
  const std::span items = required_array(sizes, count, name);
  return {items.begin(), items.end()};
}

DType dtype_from(treadle_dtype dtype) {
  if (treadle_dtype_size(dtype) == 0) fail(ErrorKind::Value, "{} is not a dtype", dtype);
  return static_cast<DType>(dtype);
}

const char* name_of(Device device) {
  for (const DeviceName* name = device_names; name != nullptr; name = name->next) {
    if (name->device == device) return name->text.c_str();
  }
  auto* name = new DeviceName{device, to_string(device), device_names};
  while (!device_names.compare_exchange_weak(name->next, name)) continue;
  return name->text.c_str();
}

char* copy_of(const std::string& text) {
  return static_cast<char*>(std::memcpy(new char[text.size() + 1], text.c_str(), text.size() + 1));
}

}  // namespace treadle::c_api

const char* treadle_last_error() { return treadle::c_api::last_error.data(); }

void treadle_string_free(char* text) { delete[] text; }
