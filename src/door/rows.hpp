#pragma once

#include "door/table.hpp"

// Rows by the names that C++ has for them: "matmul", "linalg.det".

namespace treadle::table {

/// The first row of this name that `arguments` fit, which then get its remaining defaults.
const Op& find_row(std::string_view name, std::vector<Boxed>& arguments);
/// For a name that only one row has, or whose first row is meant.
const Op& find_row(std::string_view name);

/// Those of all rows of this name; 0 if there is none.
unsigned traits_of(std::string_view name);

/// The parameter of each argument of a call.
std::vector<const Parameter*> passed_parameters(const Op& op);

}  // namespace treadle::table
