#include "program/torchscript/archive.hpp"
#include "support.hpp"

// The reader checks no checksum, so a change to a member that is not compressed reaches the parser behind it.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace treadle;
  return fuzz::allow_errors([&] { torchscript::read({reinterpret_cast<const char*>(data), size}); });
}
