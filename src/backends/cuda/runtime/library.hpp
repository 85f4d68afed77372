#pragma once

#include <string>
#include <string_view>

namespace treadle::cuda {

/// One of NVIDIA's shared libraries. It is never unloaded.
class Library {
 public:
  /// Loads `lib<stem>.so.<major>` from the loader's path, a toolkit or NVIDIA's Python packages. If that fails, the
  /// error names the library by its `title` and ends with `remedy`.
  Library(std::string_view title, std::string_view stem, int major, std::string_view remedy);

  const std::string& file() const { return file_; }
  void* handle() const { return handle_; }
  /// Throws if the library lacks `symbol`.
  void* find(const char* symbol) const;
  /// Loads `file` from this library's folder, if it is there, so that the library finds it when it asks by name.
  void load_neighbour(std::string_view file) const;

 private:
  std::string file_;
  void* handle_ = nullptr;
};

/// The table of a library's functions, which is loaded on the first call that finds the library.
template <class Functions>
const Functions& loaded() {
  static const Functions& functions = *new Functions;
  return functions;
}

}  // namespace treadle::cuda

#define TREADLE_SYMBOL(function) #function
// NOLINTBEGIN(bugprone-macro-parentheses): `function` is also the name being declared
/// Declares a member that points to `function` in the member `library`, under the versioned name that NVIDIA's header
/// gives it.
#define TREADLE_IMPORT(function) \
  decltype(&::function) function = reinterpret_cast<decltype(&::function)>(library.find(TREADLE_SYMBOL(function)))
// NOLINTEND(bugprone-macro-parentheses)
