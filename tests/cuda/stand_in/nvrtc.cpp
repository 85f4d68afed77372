// Has the real NVRTC check a kernel, and gives back a library for the host in place of the GPU's code.

#include <dlfcn.h>
#include <fmt/core.h>
#include <nvrtc.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "stand_in.hpp"

using stand_in::require;

struct _nvrtcProgram {
  nvrtcProgram real = nullptr;
  std::string source;
  /// The library's size in 8 bytes, and then the library.
  std::string image;
};

namespace {

void* real_symbol(const char* name) {
  static void* const library = dlopen(REAL_NVRTC, RTLD_LAZY | RTLD_LOCAL);
  require(library != nullptr, "the real NVRTC cannot be loaded");
  return dlsym(library, name);
}
#define REAL(function) reinterpret_cast<decltype(&(function))>(real_symbol(#function))

std::string compile_for_host(const std::string& source) {
  unsigned most_threads = 0;
  char name[64] = {};
  const std::size_t head = source.find("__launch_bounds__");
  require(head != std::string::npos, "a kernel has no launch bounds");
  std::istringstream words(source.substr(source.find('(', head) + 1));
  words >> most_threads;
  words.ignore(8, ')').ignore().getline(name, sizeof name, '(');

  std::string folder = std::filesystem::temp_directory_path() / "treadle-stand-in-XXXXXX";
  require(mkdtemp(folder.data()) != nullptr, "there is no temporary folder");
  std::ofstream(folder + "/kernel.cpp") << fmt::format(
      "{0}extern \"C\" [[gnu::visibility(\"default\")]] const auto entry_{1} = stand_in::entry_of<{1}>({1}, {2});\n",
      source, name, most_threads);
  const std::string command = fmt::format(
      "'{0}' -std=c++17 -w -pipe -shared -fPIC -fvisibility=hidden -ffp-contract=off -nostdlib -include '{1}' "
      "'{2}/kernel.cpp' -o '{2}/kernel.so' -lgcc",
      HOST_COMPILER, INTRINSICS, folder);
  // NOLINTNEXTLINE(bugprone-command-processor): the command holds only the build's own paths
  require(std::system(command.c_str()) == 0, "a kernel does not compile for the host");
  std::ostringstream library;
  library << std::ifstream(folder + "/kernel.so", std::ios::binary).rdbuf();
  std::filesystem::remove_all(folder);
  const std::uint64_t size = library.view().size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size).append(library.view());
}

}  // namespace

/// No release has this version, so these images cannot be taken for real ones in a cache.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = *minor = 0;
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString)(result); }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name, int header_count,
                               const char* const* headers, const char* const* header_names) {
  require(header_count == 0 && !std::strstr(source, "#include"), "a kernel includes a header");
  *program = new _nvrtcProgram{nullptr, source, {}};
  return REAL(nvrtcCreateProgram)(&(*program)->real, source, name, header_count, headers, header_names);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  const nvrtcResult result = REAL(nvrtcDestroyProgram)(&(*program)->real);
  delete *program;
  return result;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  const auto has = [&](std::string_view option) {
    return std::find(options, options + count, option) < options + count;
  };
  require(has("--fmad=false") && has("--gpu-architecture=sm_90"), "an option for NVRTC is missing");
  const nvrtcResult result = REAL(nvrtcCompileProgram)(program->real, count, options);
  if (result != NVRTC_SUCCESS) return result;
  std::size_t size = 0;
  require(REAL(nvrtcGetCUBINSize)(program->real, &size) == NVRTC_SUCCESS && size > 0, "NVRTC made no machine code");
  if (const char* folder = std::getenv("STAND_IN_CUBINS")) {
    std::string cubin(size, '\0');
    REAL(nvrtcGetCUBIN)(program->real, cubin.data());
    const std::string stem = fmt::format("{}/{:x}", folder, std::hash<std::string>()(program->source));
    std::ofstream(stem + ".cubin", std::ios::binary) << cubin;
    std::ofstream(stem + ".cu") << program->source;
  }
  program->image = compile_for_host(program->source);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, std::size_t* size) {
  return REAL(nvrtcGetProgramLogSize)(program->real, size);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return REAL(nvrtcGetProgramLog)(program->real, log); }

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* size) {
  *size = program->image.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) {
  program->image.copy(image, program->image.size());
  return NVRTC_SUCCESS;
}
