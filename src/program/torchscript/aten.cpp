// PyTorch's native ops as calls of rows. Only those that are listed here are read, since another op of the same name
// might take its arguments in another order.

#include <algorithm>

#include "core/fail.hpp"
#include "program/torchscript/builder.hpp"

namespace treadle::torchscript {
namespace {

using program::Reference;
using Items = std::vector<Item>;

/// Their parameters have the order and the defaults of the row's. So have those of their in-place forms.
constexpr std::string_view kAlike =
    " abs acos acosh adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d add addcdiv addcmul addmm all amax"
    " amin any arange argmax argmin argsort asin asinh atan atan2 atanh avg_pool1d avg_pool2d avg_pool3d baddbmm"
    " bitwise_and bitwise_not bitwise_or bitwise_xor bmm broadcast_tensors broadcast_to cat cdist ceil celu chunk"
    " clamp clamp_max clamp_min clip clone concat concatenate contiguous conv1d conv2d conv3d copy cos cosh"
    " cosine_similarity cumprod cumsum detach diag diagonal diff div dot dropout einsum elu empty empty_like eq erf"
    " exp expand expand_as expm1 eye fill flatten flip floor floor_divide fmod full full_like gather ge gelu glu gt"
    " hardsigmoid hardswish hardtanh index_add index_select isfinite isinf isnan le leaky_relu lerp linear linspace"
    " log log10 log1p log2 logical_and logical_not logical_or logical_xor logsumexp lt masked_fill masked_select"
    " matmul max max_pool1d max_pool2d max_pool3d maximum mean meshgrid min minimum mish mm movedim mul mv"
    " nan_to_num narrow ne neg new_empty new_full new_ones new_zeros norm one_hot ones ones_like outer pad"
    " pairwise_distance permute pixel_shuffle pixel_unshuffle pow prelu prod rand rand_like randn randn_like"
    " reciprocal relu relu6 remainder repeat repeat_interleave reshape reshape_as rms_norm roll round rsqrt"
    " scaled_dot_product_attention scatter scatter_add select selu sigmoid sign silu sin sinh softplus sort split"
    " split_with_sizes sqrt square squeeze stack std sub sum t take_along_dim tan tanh tile topk transpose tril triu"
    " true_divide trunc type_as unbind unflatten unsqueeze var view_as where zero zeros zeros_like ";

struct Renamed {
  std::string_view name;
  std::string_view row;
  /// The row's name for each argument, or "_" for one that changes no result. Without any, they keep their order.
  std::vector<const char*> parameters{};
};

const Renamed kRenamed[] = {
    {"__and__", "bitwise_and"},
    {"__iand__", "bitwise_and_"},
    {"__or__", "bitwise_or"},
    {"__ior__", "bitwise_or_"},
    {"__xor__", "bitwise_xor"},
    {"dim", "program.dim"},
    {"grid_sampler", "grid_sampler"},
    {"numel", "program.numel"},
    {"size", "Tensor.size", {"input", "dim"}},
    {"unfold", "Tensor.unfold"},
    {"lift_fresh", "clone"},
    {"alias", "detach"},
    {"log_sigmoid", "logsigmoid"},
    {"nonzero", "argwhere"},
    {"linalg_norm", "linalg.norm"},
    {"linalg_vector_norm", "linalg.vector_norm"},
    {"feature_dropout", "dropout2d"},
    {"softmax", "softmax", {"input", "dim", "dtype"}},
    {"log_softmax", "log_softmax", {"input", "dim", "dtype"}},
    {"rsub", "sub", {"other", "input", "alpha"}},
    {"constant_pad_nd", "pad", {"input", "pad", "value"}},
    {"layer_norm", "nn.functional.layer_norm", {"input", "normalized_shape", "weight", "bias", "eps", "_"}},
    {"group_norm", "nn.functional.group_norm", {"input", "num_groups", "weight", "bias", "eps", "_"}},
    {"batch_norm",
     "nn.functional.batch_norm",
     {"input", "weight", "bias", "running_mean", "running_var", "training", "momentum", "eps", "_"}},
    {"instance_norm",
     "nn.functional.instance_norm",
     {"input", "weight", "bias", "running_mean", "running_var", "use_input_stats", "momentum", "eps", "_"}},
};

Item text(std::string words) { return Item::constant(std::move(words)); }
Item list(Items items) { return Item::of({program::Nesting::Kind::List, std::move(items)}); }

Item call_renamed(Builder& builder, const Renamed& how, Arguments arguments) {
  if (!how.parameters.empty()) {
    const Items given = std::exchange(arguments.positional, {});
    if (given.size() > how.parameters.size()) fail("it has too many arguments");
    for (std::size_t i = 0; i < given.size(); ++i) {
      const std::string parameter = how.parameters[i];
      if (parameter != "_") arguments.keywords.emplace_back(parameter, given[i]);
    }
  }
  return builder.call(how.row, arguments);
}

/// A size, or a stored integer that sizes are computed with.
std::optional<Item> as_size(const Item& item) {
  if (item.kind == Item::Kind::Size) return item;
  if (item.kind != Item::Kind::Stored || !item.is_tensor()) return std::nullopt;
  const Tensor& stored = item.stored->tensor;
  // A named one is a buffer, which may change.
  if (item.name != "CONSTANTS" || stored.dim() != 0 || stored.dtype() != DType::Int64) return std::nullopt;
  return Item{
      .kind = Item::Kind::Size, .argument = table::Boxed(stored.item()), .may_be_negative = stored.item().real() < 0};
}

/// Arithmetic on sizes stays on the host, where it waits for no device.
std::optional<Item> compute_size(Builder& builder, std::string name, const Arguments& arguments) {
  const std::optional<Item> a = as_size(arguments[0]);
  const std::optional<Item> b = as_size(arguments[1]);
  if (!a || !b || arguments.positional.size() != 2) return std::nullopt;
  const bool may_be_negative = a->may_be_negative || b->may_be_negative;
  if (arguments.keywords.size() == 1 && name == "div" && arguments.keywords[0].second.as<std::string>()) {
    if (may_be_negative && *arguments.keywords[0].second.as<std::string>() != "floor") return std::nullopt;
    name = "floor_divide";
  } else if (!arguments.keywords.empty() ||
             (name != "add" && name != "sub" && name != "mul" && name != "floor_divide" && name != "remainder")) {
    return std::nullopt;
  }
  const Item result =
      builder.call("program.number_" + name,
                   {{builder.number_in(*a, Reference::Kind::Int), builder.number_in(*b, Reference::Kind::Int)}});
  return Item{
      .kind = Item::Kind::Size, .argument = result.argument, .may_be_negative = may_be_negative || name == "sub"};
}

/// (input, weight, bias, stride, padding, dilation, transposed, output_padding, groups), or without the two before
/// the last.
Item convolution(Builder& builder, const Arguments& a, bool has_named_padding) {
  const bool is_transposed = !has_named_padding && a[6].number().as<bool>();
  Arguments passed{{a[0], a[1], a[2], a[3], a[4]}, {{"dilation", a[5]}, {"groups", a[has_named_padding ? 6 : 8]}}};
  if (is_transposed) passed.keywords.emplace_back("output_padding", a[7]);
  return builder.call(fmt::format("conv{}{}d", is_transposed ? "_transpose" : "", a[3].items().size()), passed);
}

/// Its forms have the dtype, the device or another tensor in several places, and end with `non_blocking` and `copy`.
Item convert(Builder& builder, const Arguments& a) {
  Arguments passed{{a[0]}};
  int flags = 0;
  for (std::size_t i = 1; i < a.positional.size(); ++i) {
    const Scalar* number = a[i].as<Scalar>();
    if (a[i].is_tensor()) passed.keywords.emplace_back("other", a[i]);
    if (number && number->kind() == NumberKind::Bool && ++flags == 2) passed.keywords.emplace_back("copy", a[i]);
    if (number && number->kind() == NumberKind::Integer)
      passed.keywords.emplace_back(flags == 0 ? "dtype" : "memory_format", a[i]);
  }
  passed.keywords.insert(passed.keywords.end(), a.keywords.begin(), a.keywords.end());
  return builder.call("Tensor.to", passed);
}

/// The key and the tensors of `getitem`, for a list of tensors and Nones.
Arguments subscript(const Item& input, const Item& indices) {
  std::string key;
  Items tensors;
  for (const Item& index : indices.items()) {
    key += fmt::format("{}{}", key.empty() ? "" : ", ", index.is_none() ? ":" : "t");
    if (!index.is_none()) tensors.push_back(index);
  }
  return {{input, text(key)}, {{"tensors", list(tensors)}}};
}

Item index_put(Builder& builder, const Arguments& a, bool is_in_place) {
  Arguments passed = subscript(is_in_place ? a[0] : builder.call("clone", {{a[0]}}), a[1]);
  passed.positional.push_back(a[2]);
  if (!a[3].is_none()) passed.keywords.emplace_back("accumulate", a[3]);
  return builder.call("program.setitem_", passed);
}

/// (input, size, [align_corners], scales), where the scales are a list or None.
Item upsample(Builder& builder, const std::string& mode, const Arguments& a) {
  const bool blends = mode != "nearest" && mode != "nearest-exact";
  const Item& scales = a[blends ? 3 : 2];
  if (!a[1].is_none() && !scales.is_none()) fail(ErrorKind::NotImplemented, "it has both a size and scales");
  return builder.call("interpolate", {{a[0], a[1], scales, text(mode), blends ? a[2] : Item()}});
}

/// (input, state, weights, has_biases, num_layers, dropout, train, bidirectional, batch_first)
Item recurrent(Builder& builder, const std::string& mode, const Arguments& a) {
  if (a[2].kind != Item::Kind::Sequence || !a[3].as<Scalar>())
    fail(ErrorKind::NotImplemented, "packed sequences are not supported");
  const Item dropout = a[6].number().as<bool>() ? a[5] : Item::constant(Scalar(0.0));
  return builder.call("private.recurrent",
                      {{text(mode), a[0], mode == "LSTM" ? a[1] : list({a[1]}), a[2], a[4], a[7], a[8], dropout}});
}

/// (input, state, two weights, two biases or none)
Item recurrent_cell(Builder& builder, const std::string& mode, const Arguments& a) {
  const Item weights = a[4].is_none() ? list({a[2], a[3]}) : list({a[2], a[3], a[4], a[5]});
  const Item state =
      builder.call("private.recurrent_cell", {{text(mode), a[0], mode == "LSTM" ? a[1] : list({a[1]}), weights}});
  return mode == "LSTM" ? state : builder.unpack(state, 1)[0];
}

std::optional<Item> call_special(Builder& builder, const std::string& name, const Arguments& a) {
  if (name == "_convolution" || name == "convolution") return convolution(builder, a, false);
  if (name == "_convolution_mode") return convolution(builder, a, true);
  if (name == "to") return convert(builder, a);
  if (name == "view" && a[1].kind == Item::Kind::Sequence) return builder.call("Tensor.view", a);
  if (name == "index") return builder.call("program.getitem", subscript(a[0], a[1]));
  if (name == "index_put" || name == "index_put_") return index_put(builder, a, name.ends_with('_'));
  if (name == "slice")
    return builder.call("program.slice", a[1].is_none() ? Arguments{{a[0], Item::constant(Scalar(0))}} : a);
  if (name == "embedding") {
    const bool has_padding = !a[2].is_none() && a[2].number().real() >= 0;
    return builder.call("nn.functional.embedding", {{a[1], a[0], has_padding ? a[2] : Item()}});
  }
  if (name == "scalar_tensor") {
    const Item one = builder.call("ones", {{list({})}, a.keywords});
    return builder.call("Tensor.fill_", {{one, a[0]}});
  }
  for (const auto& [start, mode] : {std::pair("reflection_pad", "reflect"), {"replication_pad", "replicate"}}) {
    if (name.starts_with(start)) return builder.call("pad", {{a[0], a[1], text(mode)}});
  }
  for (const std::string mode : {"nearest", "linear", "bilinear", "trilinear", "bicubic"}) {
    if (name.starts_with("upsample_" + mode)) return upsample(builder, mode, a);
  }
  if (name.starts_with("_upsample_nearest_exact")) return upsample(builder, "nearest-exact", a);
  for (const auto& [layer, mode] :
       {std::pair("lstm", "LSTM"), {"gru", "GRU"}, {"rnn_tanh", "RNN_TANH"}, {"rnn_relu", "RNN_RELU"}}) {
    if (name == layer) return recurrent(builder, mode, a);
    if (name == layer + std::string("_cell")) return recurrent_cell(builder, mode, a);
  }
  return std::nullopt;
}

std::optional<Item> try_call(Builder& builder, const std::string& name, const Arguments& arguments) try {
  const std::string plain = name.ends_with('_') && !name.ends_with("__") ? name.substr(0, name.size() - 1) : name;
  if (std::optional<Item> size = compute_size(builder, plain, arguments)) return size;
  if (const auto* how = std::ranges::find(kRenamed, name, &Renamed::name); how != std::end(kRenamed))
    return call_renamed(builder, *how, arguments);
  if (plain == "dropout" && !arguments[2].number().as<bool>()) return arguments[0];
  if (kAlike.find(' ' + plain + ' ') != std::string_view::npos) return builder.call(name, arguments);
  return call_special(builder, name, arguments);
} catch (const Error& error) {
  fail(error.kind(), "aten::{}: {}", name, error.what());
}

}  // namespace

Item call_aten(Builder& builder, const std::string& name, const Arguments& arguments) {
  const std::optional<Item> result = try_call(builder, name, arguments);
  if (!result) fail(ErrorKind::NotImplemented, "it calls aten::{}, which is not supported", name);
  return *result;
}

}  // namespace treadle::torchscript
