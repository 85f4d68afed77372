#include "backends/cpu/dense/onednn.hpp"

#include <omp.h>

#include <array>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

#include "core/fail.hpp"
#include "treadle/runtime.hpp"

namespace treadle::cpu {
namespace {

using Description = dnnl::memory::desc;
using Format = dnnl::memory::format_tag;
constexpr auto kFloat = dnnl::memory::data_type::f32;

const dnnl::engine& cpu_engine() {
  // It is never destroyed, because cached plans may outlive any static.
  static const auto* engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

/// The library divides its work by OpenMP's setting, which is per thread.
void use_our_threads() { omp_set_num_threads(num_threads()); }

dnnl::primitive_attr with_our_scratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

/// An operand or the result of a primitive.
struct Argument {
  int name;
  Description ours;
  /// The layout that the primitive chose.
  Description theirs;
};

/// A primitive, between reorders from and to our layouts wherever it wants others.
class LibraryKernel final : public Bilinear {
 public:
  LibraryKernel(const dnnl::primitive_desc_base& description, const std::array<Argument, 3>& arguments)
      : primitive_(description.get()), arguments_(arguments), scratch_(description.scratchpad_desc()) {
    scratch_at_ = workspace_.add(scratch_.get_size());
    for (int i = 0; i < 3; ++i) {
      const auto& [name, ours, theirs] = arguments_[i];
      if (ours == theirs) continue;
      const dnnl::reorder::primitive_desc reorder(cpu_engine(), i == kResult ? theirs : ours, cpu_engine(),
                                                  i == kResult ? ours : theirs);
      reorders_[i] = dnnl::reorder(reorder);
      copies_at_[i] = workspace_.add(theirs.get_size());
    }
  }

  std::size_t workspace_bytes() const override { return workspace_.bytes(); }

  void run(const void* a, const void* b, void* result, std::byte* workspace, const Extras& /*extras*/) const override
      try {
    use_our_threads();
    dnnl::stream stream(cpu_engine());
    const std::array addresses{const_cast<void*>(a), const_cast<void*>(b), result};
    std::array<dnnl::memory, 3> ours;
    std::unordered_map<int, dnnl::memory> theirs{
        {DNNL_ARG_SCRATCHPAD, {scratch_, cpu_engine(), workspace + scratch_at_}}};
    for (int i = 0; i < 3; ++i) {
      const Argument& argument = arguments_[i];
      ours[i] = {argument.ours, cpu_engine(), addresses[i]};
      theirs[argument.name] =
          reorders_[i] ? dnnl::memory(argument.theirs, cpu_engine(), workspace + copies_at_[i]) : ours[i];
      if (reorders_[i] && i != kResult) reorders_[i].execute(stream, ours[i], theirs[argument.name]);
    }
    primitive_.execute(stream, theirs);
    if (reorders_[kResult]) reorders_[kResult].execute(stream, theirs[arguments_[kResult].name], ours[kResult]);
    stream.wait();
  } catch (const dnnl::error& error) {
    fail(error.status == dnnl_out_of_memory ? ErrorKind::OutOfMemory : ErrorKind::Runtime, "oneDNN {}", error.what());
  }

 private:
  static constexpr int kResult = 2;

  dnnl::primitive primitive_;
  std::array<Argument, 3> arguments_;
  Description scratch_;
  std::array<dnnl::reorder, 3> reorders_;
  WorkspaceLayout workspace_;
  std::array<std::size_t, 3> copies_at_{};
  std::size_t scratch_at_ = 0;
};

/// oneDNN 3 takes an operation's parameters directly; version 2 wants them in a descriptor first.
template <class Primitive>
auto describe(const auto& hints, const auto&... parameters) {
  return std::apply(
      [&](const auto&... hint) {
#if DNNL_VERSION_MAJOR >= 3
        return typename Primitive::primitive_desc(cpu_engine(), parameters..., hint..., with_our_scratch());
#else
        return typename Primitive::primitive_desc(typename Primitive::desc(parameters...), with_our_scratch(),
                                                  cpu_engine(), hint...);
#endif
      },
      hints);
}

BilinearPtr kernel_unless(std::string_view slow_kind, const dnnl::primitive_desc_base& description,
                          const std::array<Argument, 3>& arguments) {
  const std::string_view name = description.impl_info_str();
  if (name.find("ref") != name.npos || (!slow_kind.empty() && name.find(slow_kind) != name.npos)) return nullptr;
  return std::make_unique<LibraryKernel>(description, arguments);
}

}  // namespace

bool multiplies_bfloat16() {
  constexpr auto kNeeded = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & kNeeded) == kNeeded;
}

BilinearPtr make_onednn_matmul(DType dtype, const Layout& a, const Layout& b) try {
  use_our_threads();
  const auto type = dtype == DType::BFloat16 ? dnnl::memory::data_type::bf16 : kFloat;
  const auto matrix = [type](const Layout& layout) {
    return Description({layout.shape[0], layout.shape[1]}, type, {layout.strides[0], layout.strides[1]});
  };
  const Description left = matrix(a);
  const Description right = matrix(b);
  const Description result = matrix(Layout::dense({a.shape[0], b.shape[1]}));
  return kernel_unless(
      {}, describe<dnnl::matmul>(std::tuple(), left, right, result),
      {{{DNNL_ARG_SRC, left, left}, {DNNL_ARG_WEIGHTS, right, right}, {DNNL_ARG_DST, result, result}}});
} catch (const dnnl::error&) {
  return nullptr;
}

BilinearPtr make_onednn_convolution(ir::Prim prim, const Convolution& c) try {
  use_our_threads();
  using Sizes = dnnl::memory::dims;
  const Sizes input_sizes{c.batch, c.groups * c.inputs, c.rows.input, c.columns.input};
  const Sizes output_sizes{c.batch, c.groups * c.outputs, c.rows.output, c.columns.output};
  Sizes weight_sizes{c.outputs, c.inputs, c.rows.taps, c.columns.taps};
  if (c.groups > 1) weight_sizes.insert(weight_sizes.begin(), c.groups);
  const Description input(input_sizes, kFloat, Format::nchw);
  const Description weight(weight_sizes, kFloat, c.groups > 1 ? Format::goihw : Format::oihw);
  const Description output(output_sizes, kFloat, Format::nchw);

  const auto described = [&]<class Primitive>(const Primitive& /*kind*/, const auto& hints, const auto&... leading) {
    const Sizes padding{c.rows.padding, c.columns.padding};
    return describe<Primitive>(
        hints, leading..., dnnl::algorithm::convolution_direct, Description(input_sizes, kFloat, Format::any),
        Description(weight_sizes, kFloat, Format::any), Description(output_sizes, kFloat, Format::any),
        Sizes{c.rows.stride, c.columns.stride}, Sizes{c.rows.dilation - 1, c.columns.dilation - 1}, padding, padding);
  };
  // Its convolution by im2col is slower than our direct one.
  constexpr std::string_view kSlow = "gemm:";
  const auto forward = described(dnnl::convolution_forward(), std::tuple(), dnnl::prop_kind::forward_training);
  if (prim == ir::Prim::Conv) {
    return kernel_unless(kSlow, forward,
                         {{{DNNL_ARG_SRC, input, forward.src_desc()},
                           {DNNL_ARG_WEIGHTS, weight, forward.weights_desc()},
                           {DNNL_ARG_DST, output, forward.dst_desc()}}});
  }
  if (prim == ir::Prim::ConvInputGrad) {
    const auto backward = described(dnnl::convolution_backward_data(), std::tuple(forward));
    return kernel_unless(kSlow, backward,
                         {{{DNNL_ARG_DIFF_DST, output, backward.diff_dst_desc()},
                           {DNNL_ARG_WEIGHTS, weight, backward.weights_desc()},
                           {DNNL_ARG_DIFF_SRC, input, backward.diff_src_desc()}}});
  }
  const auto backward = described(dnnl::convolution_backward_weights(), std::tuple(forward));
  return kernel_unless(kSlow, backward,
                       {{{DNNL_ARG_SRC, input, backward.src_desc()},
                         {DNNL_ARG_DIFF_DST, output, backward.diff_dst_desc()},
                         {DNNL_ARG_DIFF_WEIGHTS, weight, backward.diff_weights_desc()}}});
} catch (const dnnl::error&) {
  return nullptr;
}

}  // namespace treadle::cpu
