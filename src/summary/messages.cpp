#include "summary/messages.hpp"

#include <array>
#include <bit>

#include "core/base.hpp"
#include "core/fail.hpp"

namespace treadle::summary {
namespace {

bool is_utf8(std::string_view text) {
  constexpr std::array<char32_t, 5> kLeast{0, 0, 0x80, 0x800, 0x10000};
  for (std::size_t i = 0; i < text.size();) {
    const auto lead = static_cast<unsigned char>(text[i++]);
    const int length = std::countl_one(lead);
    if (length == 0) continue;
    if (length == 1 || length > 4 || i + length - 1 > text.size()) return false;
    char32_t code = lead & (0x7f >> length);
    for (int rest = 1; rest < length; ++rest) {
      const auto next = static_cast<unsigned char>(text[i++]);
      if (std::countl_one(next) != 1) return false;
      code = code << 6 | (next & 0x3f);
    }
    if (code < kLeast[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return false;
  }
  return true;
}

template <class Fill>
Summary one_value(std::string_view tag, const Plugin& plugin, const Fill& add_content) {
  constexpr Field kValue = 1, kTag = 1, kMetadata = 9, kPluginData = 1, kPluginName = 1, kPluginContent = 2;
  Summary summary;
  Message message(summary);
  Message value(message, kValue);
  add_text(value, kTag, tag, "the tag");
  add_content(value);
  if (!plugin.name.empty()) {
    Message metadata(value, kMetadata);
    Message data(metadata, kPluginData);
    add_text(data, kPluginName, plugin.name, "the plugin's name");
    data.add_bytes(kPluginContent, plugin.content);
  }
  value.commit();
  return summary;
}

}  // namespace

void add_text(Message& message, Field field, std::string_view text, std::string_view what) {
  if (!is_utf8(text)) fail(ErrorKind::Value, "{} is not UTF-8", what);
  message.add_string(field, text.data(), text.size());
}

std::string encode_shape(const Shape& shape) {
  constexpr Field kDim = 2, kSize = 1;
  return encode([&](Message& message) {
    for (const int64_t size : shape) Message(message, kDim).add_int64(kSize, size);
  });
}

std::string encode_tensor(const Tensor& tensor) {
  constexpr Field kDType = 1, kShape = 2, kContent = 4;
  // TensorFlow's numbers for the dtypes, in the order of `DType`.
  constexpr std::array kCodes{10, 4, 6, 5, 3, 9, 19, 14, 1, 2, 8, 18, 17, 22, 23};
  // TensorBoard reads bfloat16 and 8-bit floats only where TensorFlow is installed.
  const DType dtype = tensor.dtype() == DType::BFloat16 || is_float8(tensor.dtype()) ? DType::Float32 : tensor.dtype();
  std::string elements(tensor.numel() * itemsize(dtype), '\0');
  tensor.read(elements.data(), dtype);
  return encode([&](Message& message) {
    message.add_enum(kDType, kCodes[static_cast<int>(dtype)]);
    message.add_message(kShape, encode_shape(tensor.shape()));
    message.add_bytes(kContent, elements);
  });
}

Summary tagged(std::string_view tag, Content kind, const std::string& content, const Plugin& plugin) {
  if (content.size() > INT32_MAX) fail(ErrorKind::Value, "a value takes at most 2 GiB, not {} bytes", content.size());
  return one_value(tag, plugin, [&](Message& value) { value.add_message(static_cast<Field>(kind), content); });
}

Summary tagged(std::string_view tag, float number) {
  return one_value(tag, {}, [&](Message& value) { value.add_float(static_cast<Field>(Content::Number), number); });
}

Summary tagged(std::string_view tag, const Plugin& plugin) {
  return one_value(tag, plugin, [](Message& /*value*/) {});
}

std::vector<double> real_values(const Tensor& tensor, std::string_view name) {
  if (is_complex(tensor.dtype())) fail(ErrorKind::Type, "`{}` must be real, not {}", name, tensor.dtype());
  // Widened on the host, since not every device has float64.
  return tensor.detach().cpu().to_vector<double>();
}

std::string encode_graph(const Graph& graph) {
  constexpr Field kNode = 1, kVersions = 4, kProducer = 1;
  constexpr Field kName = 1, kOp = 2, kInput = 3, kDevice = 4, kAttribute = 5, kKey = 1, kValue = 2;
  constexpr Field kList = 1, kText = 2, kShape = 7;
  constexpr int kFormatVersion = 22;
  const auto add_attribute = [](Message& node, std::string_view name, const std::string& value) {
    Message entry(node, kAttribute);
    add_text(entry, kKey, name, "an attribute's name");
    entry.add_message(kValue, value);
  };
  return encode([&](Message& message) {
    for (const Node& source : graph) {
      Message node(message, kNode);
      add_text(node, kName, source.name, "a node's name");
      add_text(node, kOp, source.op, "a node's op");
      for (const std::string& input : source.inputs) add_text(node, kInput, input, "a node's input");
      add_text(node, kDevice, source.device, "a node's device");
      for (const auto& attribute : source.attributes)
        add_attribute(node, attribute.first, encode([&](Message& value) { value.add_bytes(kText, attribute.second); }));
      if (source.shapes.empty()) continue;
      add_attribute(node, "_output_shapes", encode([&](Message& value) {
                      Message list(value, kList);
                      for (const Shape& shape : source.shapes) list.add_message(kShape, encode_shape(shape));
                    }));
    }
    Message(message, kVersions).add_int32(kProducer, kFormatVersion);
  });
}

}  // namespace treadle::summary
