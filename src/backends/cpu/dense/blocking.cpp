#include "backends/cpu/dense/blocking.hpp"

#include <unistd.h>

#include "backends/cpu/dense/gemm.hpp"

namespace treadle::cpu {
namespace {

/// The widest panel of any instruction set, which the others divide.
constexpr int64_t kWidestPanelBytes = 192;
constexpr int64_t kWidestBlockBytes = 8 * kWidestPanelBytes;
constexpr int64_t kDepthUnit = 32;

int64_t deepest_block() { return std::min<int64_t>(block_bytes() / kWidestPanelBytes / kDepthUnit * kDepthUnit, 2048); }

}  // namespace

int64_t block_bytes() {
  static const int64_t bytes = [] {
    const int64_t cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return std::clamp<int64_t>(cache > 0 ? cache / 2 : 256 << 10, 128 << 10, 1 << 20);
  }();
  return bytes;
}

BlockSize choose_block(int64_t m, int64_t n, int64_t k, bool a_by_rows, int64_t panel, int64_t itemsize) {
  if (k <= 64 && n * itemsize <= kWidestBlockBytes) return {k, n};
  const int64_t panels = ceil_div(n, panel);
  BlockSize best{};
  double least = 0;
  // Each block along n reads `a` again, and each one along k reads and writes `c`.
  const int64_t fewest = ceil_div(k, a_by_rows ? deepest_block() : kDeepestPackedTile);
  for (int64_t layers = fewest; layers <= 8 * fewest; layers += ceil_div(fewest, 4)) {
    const int64_t depth = std::min(k, round_up(ceil_div(k, layers), kDepthUnit));
    const int64_t columns = ceil_div(panels, std::min(block_bytes() / depth, kWidestBlockBytes) / itemsize / panel);
    const double traffic = 1.0 * m * (1.0 * columns * k + 2.0 * ceil_div(k, depth) * n);
    if (layers == fewest || traffic < least) {
      least = traffic;
      best = {depth, ceil_div(panels, columns) * panel};
    }
    if (columns == 1) break;
  }
  return best;
}

std::size_t gemm_scratch_bytes(int64_t n, int64_t k, std::size_t itemsize, bool c_by_columns) {
  const auto item = static_cast<int64_t>(itemsize);
  const int64_t depth = std::min(k, deepest_block());
  const int64_t row_bytes = std::min(round_up(n * item, kWidestPanelBytes), kWidestBlockBytes);
  return (room_for_a(depth) + room_for_loose_columns(depth)) * item + std::min(depth * row_bytes, block_bytes()) +
         (c_by_columns ? kStagedRows * row_bytes : 0);
}

}  // namespace treadle::cpu
