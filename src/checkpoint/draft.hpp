#pragma once

#include <filesystem>

// The new file of a save, until it is whole.

namespace treadle {

/// It has no name where the file system allows that, and so dies with its process. Elsewhere, and for a moment at the
/// end, it is `.treadle-HOST-PID-N.tmp`, and a lock shows that its writer lives.
class Draft {
 public:
  explicit Draft(std::filesystem::path folder) : folder_(std::move(folder)) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  /// A descriptor for the caller to write to and close, or -1 with `errno` set.
  int open();
  /// Puts the file in the place of `target` in one step, or gives false with `errno` set.
  bool rename(int descriptor, const std::filesystem::path& target);

 private:
  std::filesystem::path folder_;
  /// Empty while it has none.
  std::filesystem::path name_;
};

/// Deletes what saves that were killed have left in `folder`.
void remove_abandoned_drafts(const std::filesystem::path& folder);

}  // namespace treadle
