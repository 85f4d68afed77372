// Fourier transforms, on the one-dimensional passes of ducc. Each lane of a vector holds a line of its own.

#include "backends/cpu/fft.hpp"

// The threads are OpenMP's.
#define DUCC0_NO_LOWLEVEL_THREADING
#define DUCC0_NAMESPACE treadle_ducc
#include <ducc0/fft/fft1d_impl.h>

#include <bit>
#include <ducc0/infra/threading.cc>  // NOLINT(bugprone-suspicious-include): the passes call its serial schedulers

#include "backends/cpu/parallel.hpp"
#include "core/base.hpp"

namespace treadle::cpu {
namespace {

namespace ducc = treadle_ducc::detail_fft;
using ir::Prim;
using treadle_ducc::Cmplx;

/// Longer lines go one at a time, since several side by side would not fit in the cache.
constexpr int64_t kLongestInLanes = 16384;
constexpr int64_t kCacheLine = 64;

/// Where the numbers of an operand or a result lie: [outer, length, inner, parts], with two parts if it is complex.
struct Lines {
  int64_t length;
  int64_t inner;
  int64_t parts;

  int64_t start(int64_t line) const { return (line / inner * length * inner + line % inner) * parts; }
};

/// Sixteen bytes of numbers, which every processor shuffles in a register.
template <class Real>
struct Register {
  static constexpr int64_t kLanes = 16 / sizeof(Real);
  using Numbers [[gnu::vector_size(16), gnu::aligned(alignof(Real)), gnu::may_alias]] = Real;

  static Numbers& at(Real* place) { return *reinterpret_cast<Numbers*>(place); }
  static const Numbers& at(const Real* place) { return *reinterpret_cast<const Numbers*>(place); }

  static void interleave(Numbers a, Numbers b, Numbers& low, Numbers& high) {
    if constexpr (kLanes == 2) {
      low = __builtin_shufflevector(a, b, 0, 2);
      high = __builtin_shufflevector(a, b, 1, 3);
    } else {
      low = __builtin_shufflevector(a, b, 0, 4, 1, 5);
      high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
    }
  }

  static void deinterleave(Numbers low, Numbers high, Numbers& a, Numbers& b) {
    interleave(low, high, a, b);
    if constexpr (kLanes == 4) interleave(a, b, a, b);
  }

  /// `from(i)` and `to(i)` are the rows of two squares.
  static void transpose(const auto& from, const auto& to) {
    if constexpr (kLanes == 2) {
      interleave(at(from(0)), at(from(1)), at(to(0)), at(to(1)));
    } else {
      Numbers pairs[4];
      interleave(at(from(0)), at(from(2)), pairs[0], pairs[1]);
      interleave(at(from(1)), at(from(3)), pairs[2], pairs[3]);
      interleave(pairs[0], pairs[2], at(to(0)), at(to(1)));
      interleave(pairs[1], pairs[3], at(to(2)), at(to(3)));
    }
  }
};

/// Transforms as many lines at a time as `Vector` has lanes. It may be `Real` itself.
template <class Real, class Vector>
class FourierTask final : public Task {
 public:
  FourierTask(const ir::Node& node, ir::NodeId id)
      : node_(node),
        id_(id),
        fold_(ir::Fold::from(node.attributes)),
        from_{node.operands[0].shape()[1], fold_.inner, node.prim == Prim::RealFft ? 1 : 2},
        to_{node.shape[1], fold_.inner, node.prim == Prim::InverseRealFft ? 1 : 2},
        // Neighbouring columns share their cache lines, and so are fetched together.
        vectors_(fold_.inner > kLanes && kLanes > 1 ? kMostLines / kLanes : 1),
        bundles_(ceil_div(fold_.outer * fold_.inner, vectors_ * kLanes)),
        threads_(threads_for(bundles_, numel(node.attributes) * std::bit_width(std::uint64_t(fold_.length)) / 4)) {
    if (node.prim == Prim::Fft) {
      complex_plan_.emplace(fold_.length, /*vectorize=*/kLanes == 1);
    } else {
      real_plan_.emplace(fold_.length, /*vectorize=*/kLanes == 1);
    }
    const auto scratch = static_cast<int64_t>(complex_plan_ ? 2 * complex_plan_->bufsize() : real_plan_->bufsize());
    // The odd number of cache lines keeps the lines of a bundle out of one another's sets.
    pitch_ = round_up(complex_plan_ ? 2 * fold_.length : fold_.length + 2, 2 * kPerCacheLine) + kPerCacheLine;
    per_thread_ = vectors_ * pitch_ + round_up(scratch, kPerCacheLine);
  }

  std::size_t workspace_bytes() const override { return threads_ * per_thread_ * sizeof(Vector); }

  void run(const Frame& frame) const override {
    const Real* input = frame.operand<Real>(node_.operands[0]);
    Real* result = frame.result<Real>(id_);
    parallel_for(bundles_, threads_, [&](int64_t first, int64_t last, int part) {
      Vector* const work = reinterpret_cast<Vector*>(frame.workspace) + part * per_thread_;
      for (int64_t bundle = first; bundle < last; ++bundle) {
        move<true>(from_, bundle, input, work);
        for (int64_t i = 0; i < vectors_; ++i) transform(work + i * pitch_, work + vectors_ * pitch_);
        move<false>(to_, bundle, result, work);
      }
    });
  }

 private:
  static constexpr int64_t kLanes = sizeof(Vector) / sizeof(Real);  // NOLINT(bugprone-sizeof-expression)
  static constexpr int64_t kMostLines = 16;
  static constexpr int64_t kPerCacheLine = kCacheLine / sizeof(Vector);

  /// Copies a bundle of lines into the lanes of `work`, or back. Lanes beyond the last line repeat it.
  template <bool kLoads, class Element>
  void move(const Lines& lines, int64_t bundle, Element* array, Vector* work) const {
    std::array<Element*, kMostLines> starts{};
    for (int64_t i = 0; i < vectors_ * kLanes; ++i)
      starts[i] = array + lines.start(std::min(bundle * vectors_ * kLanes + i, fold_.outer * fold_.inner - 1));
    // A real signal starts one place in, where its terms will be but for the first.
    work += lines.parts == 1 ? 1 : 0;
    const auto move_number = [&](int64_t vector, int64_t offset, int64_t place) {
      auto* lanes = reinterpret_cast<Real*>(work + vector * pitch_ + place);
#pragma GCC unroll 16
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        if constexpr (kLoads) {
          lanes[lane] = starts[vector * kLanes + lane][offset];
        } else {
          starts[vector * kLanes + lane][offset] = lanes[lane];
        }
      }
    };
    constexpr bool kShuffles = kLanes == Register<Real>::kLanes;
    if (lines.inner == 1) {
      const int64_t count = lines.length * lines.parts;
      int64_t i = 0;
      for (; kShuffles && i + kLanes <= count; i += kLanes) {
        const auto line = [&](int lane) { return starts[lane] + i; };
        const auto numbers = [&](int step) { return reinterpret_cast<Real*>(work + i + step); };
        if constexpr (kLoads) {
          Register<Real>::transpose(line, numbers);
        } else {
          Register<Real>::transpose(numbers, line);
        }
      }
      for (; i < count; ++i) move_number(0, i, i);
      return;
    }
    const int64_t width = vectors_ * kLanes;
    if (kShuffles && lines.parts == 2 && bundle * width % lines.inner + width <= lines.inner)
      return move_adjacent_columns<kLoads>(lines, starts[0], work);
    for (int64_t i = 0; i < lines.length; ++i) {
      for (int64_t vector = 0; vector < vectors_; ++vector) {
        for (int64_t part = 0; part < lines.parts; ++part)
          move_number(vector, i * lines.inner * lines.parts + part, i * lines.parts + part);
      }
    }
  }

  /// `move`, for complex columns that lie side by side from `row` on.
  template <bool kLoads, class Element>
  void move_adjacent_columns(const Lines& lines, Element* row, Vector* work) const {
    using R = Register<Real>;
    constexpr int64_t kRowsAhead = 8;
    for (int64_t i = 0; i < lines.length; ++i, row += 2 * lines.inner) {
      for (int64_t vector = 0; vector < vectors_; ++vector) {
        Element* pairs = row + vector * 2 * kLanes;
        if (i + kRowsAhead < lines.length) __builtin_prefetch(pairs + kRowsAhead * 2 * lines.inner, kLoads ? 0 : 1);
        auto* parts = reinterpret_cast<Real*>(work + vector * pitch_ + 2 * i);
        if constexpr (kLoads) {
          R::deinterleave(R::at(pairs), R::at(pairs + kLanes), R::at(parts), R::at(parts + kLanes));
        } else {
          R::interleave(R::at(parts), R::at(parts + kLanes), R::at(pairs), R::at(pairs + kLanes));
        }
      }
    }
  }

  /// ducc keeps a real signal's terms without the imaginary parts that are always 0: the first, and the last if the
  /// length is even.
  void transform(Vector* line, Vector* scratch) const {
    if (complex_plan_) {
      complex_plan_->exec_copyback(reinterpret_cast<Cmplx<Vector>*>(line), reinterpret_cast<Cmplx<Vector>*>(scratch),
                                   Real{1}, /*fwd=*/node_.attributes[3] == 0);
    } else if (node_.prim == Prim::RealFft) {
      real_plan_->exec_copyback(line + 1, scratch, Real{1}, /*fwd=*/true);
      line[0] = line[1];
      line[1] = line[fold_.length + 1] = Real{0};
    } else {
      line[1] = line[0];
      real_plan_->exec_copyback(line + 1, scratch, Real{1}, /*fwd=*/false);
    }
  }

  const ir::Node& node_;
  ir::NodeId id_;
  ir::Fold fold_;
  Lines from_;
  Lines to_;
  /// In one bundle of lines.
  int64_t vectors_;
  int64_t bundles_;
  int threads_;
  std::optional<ducc::pocketfft_c<Real>> complex_plan_;
  std::optional<ducc::pocketfft_r<Real>> real_plan_;
  /// In vectors: between the lines of a bundle, and between the workspaces of threads.
  int64_t pitch_ = 0;
  int64_t per_thread_ = 0;
};

template <class Real>
TaskPtr make_task_for(const ir::Node& node, ir::NodeId id) {
  const auto [outer, length, inner] = ir::Fold::from(node.attributes);
  if constexpr (treadle_ducc::vectorizable<Real>) {
    if (outer * inner > 2 && length <= kLongestInLanes)
      return std::make_unique<FourierTask<Real, treadle_ducc::native_simd<Real>>>(node, id);
  }
  return std::make_unique<FourierTask<Real, Real>>(node, id);
}

}  // namespace

TaskPtr make_fourier_task(const ir::Graph& graph, ir::NodeId id) {
  const ir::Node& node = graph[id];
  return real_dtype(node.dtype) == DType::Float32 ? make_task_for<float>(node, id) : make_task_for<double>(node, id);
}

}  // namespace treadle::cpu
