#include "backends/cpu/openblas.hpp"

#include "binding.hpp"

namespace treadle::python {
namespace {

// scipy-openblas32 is looked for where Python would find it. Importing it would load the library at once.
const Section kSection{[](nb::module_& /*module*/) {
  for (const nb::handle folder : nb::module_::import_("sys").attr("path")) {
    if (!nb::isinstance<nb::str>(folder)) continue;
    const auto bytes = nb::steal<nb::bytes>(PyUnicode_EncodeFSDefault(folder.ptr()));
    if (!bytes.is_valid()) throw nb::python_error();
    if (bytes.size() > 0) cpu::add_openblas_search_path(bytes.c_str());
  }
}};

}  // namespace
}  // namespace treadle::python
