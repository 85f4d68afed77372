#include "core/disk_cache.hpp"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

namespace treadle {
namespace {

/// A limit on the size of files stops a write part of the way, or at its start, as a full disk does.
bool survives_full_disk(const std::filesystem::path& folder, rlim_t room) {
  setenv("TREADLE_CACHE_DIR", folder.c_str(), /*overwrite=*/1);
  std::signal(SIGXFSZ, SIG_IGN);
  DiskCache cache("kernels");
  cache.write("old", "kept");
  const rlimit limit{room, room};
  setrlimit(RLIMIT_FSIZE, &limit);
  cache.write("old", std::string(10'000, 'x'));
  cache.write("new", std::string(10'000, 'x'));
  const auto files = std::distance(std::filesystem::directory_iterator(folder / "kernels"), {});
  return cache.read("old") == "kept" && !cache.read("new") && files == 1;
}

TEST(DiskCacheDeathTest, AFullDiskKeepsOldEntriesAndLeavesNoDraft) {
  std::string folder = testing::TempDir() + "treadle-cache-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  for (const rlim_t room : {0, 100})
    EXPECT_EXIT(std::_Exit(survives_full_disk(folder, room) ? 0 : 1), testing::ExitedWithCode(0), "");
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace treadle
