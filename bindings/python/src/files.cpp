#include "files.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "core/fail.hpp"
#include "core_types.hpp"

namespace treadle::python {
namespace {

/// Python gets copies, of this size at most, and never a view: a file object may keep what it is given.
constexpr std::size_t kPieceBytes = 1 << 20;

/// `os.memfd_create` is missing from a Python that was built for older systems, as conda's is.
int open_memory_file() {
  const int descriptor = memfd_create("treadle", MFD_CLOEXEC);
  if (descriptor >= 0) return descriptor;
  PyErr_SetFromErrno(PyExc_OSError);
  throw nb::python_error();
}

/// Gives `fill` a function that writes bytes, and is of no use once `fill` has returned.
void fill_sink(const Sink& sink, nb::handle fill) {
  const auto open = std::make_shared<Sink>(sink);
  const std::unique_ptr<Sink, void (*)(Sink*)> closer(open.get(), [](Sink* done) { *done = nullptr; });
  fill(nb::cpp_function([open](const nb::bytes& data) { (*open)(data.data(), data.size()); }));
}

const Section kSection{[](nb::module_& module) {
  module.def("open_memory_file", open_memory_file, "The descriptor of a new file that has no name, in memory.");
  module.def("replace_file", [](const nb::bytes& path, nb::handle fill) {
    replace_file(to_path(path), [&](const Sink& sink) { fill_sink(sink, fill); });
  });
  module.def("fill_file", [](nb::handle file, nb::handle fill) { fill_sink(python_sink(file), fill); });
}};

}  // namespace

nb::object wrap_path(const std::string& path) {
  return owned(PyUnicode_DecodeFSDefaultAndSize(path.data(), std::ssize(path)));
}

Sink python_sink(nb::handle file) {
  return [file](const void* data, std::size_t size) {
    for (const char* next = static_cast<const char*>(data); size > 0;) {
      const std::size_t piece = std::min(size, kPieceBytes);
      const nb::object result = file.attr("write")(nb::bytes(next, piece));
      // An unbuffered file may take a part; some file objects do not say.
      const std::size_t done = PyLong_CheckExact(result.ptr()) ? std::min(piece, nb::cast<std::size_t>(result)) : piece;
      if (done == 0) fail(ErrorKind::Io, "the file object takes no more bytes");
      next += done;
      size -= done;
    }
  };
}

Source python_source(nb::handle file, int64_t size, bool is_whole_file) {
  const auto read = [file](void* data, std::size_t wanted) {
    for (char* next = static_cast<char*>(data); wanted > 0;) {
      const nb::bytes piece(file.attr("read")(std::min(wanted, kPieceBytes)));
      if (piece.size() == 0 || piece.size() > wanted) fail("it is truncated: a tensor lacks {} bytes", wanted);
      next = std::copy_n(piece.c_str(), piece.size(), next);
      wanted -= piece.size();
    }
  };
  return {read, size, is_whole_file};
}

}  // namespace treadle::python
