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

  /// Throws if the library lacks `symbol`.
  void* find(const char* symbol) const;

 private:
  std::string file_;
  void* handle_ = nullptr;
};

}  // namespace treadle::cuda

#define TREADLE_SYMBOL(function) #function
// NOLINTBEGIN(bugprone-macro-parentheses): `function` is also the name being declared
/// Declares a member that points to `function` in the member `library`, under the versioned name that NVIDIA's header
/// gives it.
#define TREADLE_IMPORT(function) \
  decltype(&::function) function = reinterpret_cast<decltype(&::function)>(library.find(TREADLE_SYMBOL(function)))
// NOLINTEND(bugprone-macro-parentheses)
