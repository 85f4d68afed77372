// A graph as the messages of onnx.proto.

#include "onnx/model.hpp"

#include <algorithm>
#include <protozero/pbf_writer.hpp>
#include <unordered_set>

#include "core/fail.hpp"

namespace treadle::onnx {
namespace {

using protozero::pbf_writer;

// The numbers of fields, by message.
// NOLINTBEGIN(performance-enum-size)
enum ModelField { kIrVersion = 1, kProducer = 2, kGraph = 7, kOpsetImport = 8 };
enum OpsetField { kOpsetVersion = 2 };
enum GraphField { kNode = 1, kGraphName = 2, kInitializer = 5, kGraphInput = 11, kGraphOutput = 12 };
enum NodeField { kNodeInput = 1, kNodeOutput = 2, kNodeName = 3, kOpType = 4, kAttribute = 5 };
enum AttributeField { kAttributeName = 1, kFloat = 2, kInt = 3, kString = 4, kInts = 8, kStrings = 9, kKind = 20 };
enum TensorField { kDims = 1, kDataType = 2, kTensorName = 8, kRawData = 9, kExternalData = 13, kDataLocation = 14 };
enum EntryField { kKey = 1, kEntryValue = 2 };
enum PortField { kPortName = 1, kPortType = 2 };
enum TypeField { kTensorType = 1, kElementType = 1, kShape = 2, kDim = 1, kDimValue = 1, kDimName = 2 };
// NOLINTEND(performance-enum-size)

/// Protocol Buffers reads up to 2 GiB, and the nodes need room too.
constexpr std::size_t kMostInlineBytes = (std::size_t{2} << 30) - (std::size_t{64} << 20);
/// Runtimes work out shapes from small constants, before they open the file of weights.
constexpr std::size_t kLeastExternalBytes = 1024;

int ir_version(int opset) { return opset <= 18 ? 8 : 9 + (opset - 19) / 2; }

std::size_t byte_count(const Tensor& tensor) { return tensor.numel() * itemsize(tensor.dtype()); }

std::string bytes_of(const Tensor& tensor) {
  std::string bytes(byte_count(tensor), '\0');
  tensor.read(bytes.data(), tensor.dtype());
  return bytes;
}

void add_attribute(pbf_writer& node, const Attribute& attribute) {
  // `AttributeType`, in the order of the variant.
  constexpr int kKinds[] = {2, 1, 3, 7, 8};
  pbf_writer message(node, kAttribute);
  message.add_string(kAttributeName, attribute.name);
  message.add_enum(kKind, kKinds[attribute.value.index()]);
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) message.add_int64(kInt, *integer);
  if (const auto* real = std::get_if<double>(&attribute.value)) message.add_float(kFloat, static_cast<float>(*real));
  if (const auto* text = std::get_if<std::string>(&attribute.value)) message.add_string(kString, *text);
  if (const auto* integers = std::get_if<Shape>(&attribute.value)) {
    for (const int64_t integer : *integers) message.add_int64(kInts, integer);
  }
  if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute.value)) {
    for (const std::string& text : *texts) message.add_string(kStrings, text);
  }
}

void add_port(pbf_writer& graph, GraphField field, const Graph::Port& port) {
  // Sent as bytes, since protozero leaves out a nested message that is empty.
  std::string shape;
  for (const Size& size : port.sizes) {
    std::string dim;
    if (const auto* fixed = std::get_if<int64_t>(&size)) pbf_writer(dim).add_int64(kDimValue, *fixed);
    if (const auto* name = std::get_if<std::string>(&size); name && !name->empty())
      pbf_writer(dim).add_string(kDimName, *name);
    pbf_writer(shape).add_message(kDim, dim);
  }
  pbf_writer message(graph, field);
  message.add_string(kPortName, port.name);
  pbf_writer type(message, kPortType);
  pbf_writer tensor(type, kTensorType);
  tensor.add_int64(kElementType, code_of(port.value.dtype));
  tensor.add_message(kShape, shape);
}

class ModelWriter {
 public:
  explicit ModelWriter(const Graph& graph) : graph_(graph), names_(graph.wires.size()) {
    for (const auto* ports : {&graph.inputs, &graph.outputs}) {
      for (const Graph::Port& port : *ports) {
        if (!taken_.insert(port.name).second) fail(ErrorKind::Value, "two inputs or outputs are named '{}'", port.name);
        names_[port.value.id] = port.name;
      }
    }
    find_needed();
  }

  bool needs_data_file() const {
    std::size_t total = 0;
    for (const std::size_t id : constants_) total += byte_count(graph_.wires[id].elements);
    return total > kMostInlineBytes;
  }

  /// Large constants go to `data`, if there is one, which is the file `data_name`.
  std::string model(const Sink& data = {}, const std::string& data_name = {}) {
    std::string bytes;
    pbf_writer model(bytes);
    model.add_int64(kIrVersion, ir_version(graph_.opset));
    model.add_string(kProducer, "treadle");
    pbf_writer(model, kOpsetImport).add_int64(kOpsetVersion, graph_.opset);
    {
      pbf_writer graph(model, kGraph);
      graph.add_string(kGraphName, graph_.name.empty() ? "program" : graph_.name);
      for (const std::size_t id : constants_) add_constant(graph, id, data, data_name);
      for (const Graph::Node* node : nodes_) add_node(graph, *node);
      for (const Graph::Port& port : graph_.inputs) add_port(graph, kGraphInput, port);
      for (const Graph::Port& port : graph_.outputs) add_port(graph, kGraphOutput, port);
    }
    return bytes;
  }

 private:
  void find_needed() {
    std::vector<bool> is_needed(graph_.wires.size());
    for (const Graph::Port& port : graph_.outputs) is_needed[port.value.id] = true;
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      if (std::ranges::none_of(node->outputs, [&](const Value& value) { return is_needed[value.id]; })) continue;
      nodes_.push_back(&*node);
      for (const Value& input : node->inputs) {
        if (input) is_needed[input.id] = true;
      }
    }
    std::ranges::reverse(nodes_);
    for (std::size_t id = 0; id < is_needed.size(); ++id) {
      if (is_needed[id] && graph_.wires[id].elements.defined()) constants_.push_back(id);
    }
  }

  std::string free_name(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", wanted, ++repeats_[wanted]);
    return name;
  }

  void add_constant(pbf_writer& graph, std::size_t id, const Sink& data, const std::string& data_name) {
    const auto& [elements, wanted] = graph_.wires[id];
    names_[id] = free_name(wanted.empty() ? "constant" : wanted);
    pbf_writer message(graph, kInitializer);
    for (const int64_t size : elements.shape()) message.add_int64(kDims, size);
    message.add_int64(kDataType, code_of(elements.dtype()));
    message.add_string(kTensorName, names_[id]);
    const std::string bytes = bytes_of(elements);
    if (!data || bytes.size() < kLeastExternalBytes) return message.add_bytes(kRawData, bytes);
    for (const auto& [key, value] : {std::pair("location", data_name), std::pair("offset", std::to_string(offset_)),
                                     std::pair("length", std::to_string(bytes.size()))}) {
      pbf_writer entry(message, kExternalData);
      entry.add_string(kKey, key);
      entry.add_string(kEntryValue, value);
    }
    message.add_enum(kDataLocation, 1);
    data(bytes.data(), bytes.size());
    offset_ += bytes.size();
  }

  void add_node(pbf_writer& graph, const Graph::Node& node) {
    const std::string name = free_name(node.name);
    pbf_writer message(graph, kNode);
    for (const Value& input : node.inputs) message.add_string(kNodeInput, input ? names_[input.id] : "");
    for (const Value& output : node.outputs) {
      if (names_[output.id].empty()) names_[output.id] = free_name(name + "_output");
      message.add_string(kNodeOutput, names_[output.id]);
    }
    message.add_string(kNodeName, name);
    message.add_string(kOpType, node.type);
    for (const Attribute& attribute : node.attributes) add_attribute(message, attribute);
  }

  const Graph& graph_;
  std::vector<const Graph::Node*> nodes_;
  std::vector<std::size_t> constants_;
  /// By the id of a value.
  std::vector<std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> repeats_;
  std::size_t offset_ = 0;
};

}  // namespace

void write(const Graph& graph, const Sink& sink, const std::filesystem::path& data_path) {
  ModelWriter writer(graph);
  std::string bytes;
  if (!writer.needs_data_file()) {
    bytes = writer.model();
  } else if (data_path.empty()) {
    fail(ErrorKind::Value, "weights of over 2 GiB need a file of their own, so give a path and not a file object");
  } else {
    replace_file(data_path.string(), [&](const Sink& data) { bytes = writer.model(data, data_path.filename()); });
  }
  sink(bytes.data(), bytes.size());
}

void save(const jit::Program& program, const Sink& sink, const Options& options,
          const std::filesystem::path& data_path) try {
  if (options.opset < kOldestOpset || options.opset > kNewestOpset)
    fail(ErrorKind::Value, "the opset must be from {} to {}, not {}", kOldestOpset, kNewestOpset, options.opset);
  Graph graph(options.opset);
  translate(program, options, graph);
  write(graph, sink, data_path);
} catch (const Error& error) {
  fail(error.kind(), "onnx.export: {}", error.what());
}

void save(const jit::Program& program, const std::filesystem::path& path, const Options& options) {
  replace_file(path.string(), [&](const Sink& sink) { save(program, sink, options, path.string() + ".data"); });
}

}  // namespace treadle::onnx
