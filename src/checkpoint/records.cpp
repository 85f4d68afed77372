#include "checkpoint/records.hpp"

#include <algorithm>

#include "checkpoint/json.hpp"
#include "checkpoint/sharing.hpp"
#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "tensor/order.hpp"

namespace treadle::checkpoint {
namespace {

/// Hands out each name once: "name", "name#2", "name#3", ...
class Names {
 public:
  std::string claim(const std::string& wanted) {
    std::string name = wanted;
    while (!uses_.try_emplace(name, 1).second) name = fmt::format("{}#{}", wanted, ++uses_[wanted]);
    return name;
  }

 private:
  std::unordered_map<std::string, int64_t> uses_{{std::string(safetensors::kMetadataKey), 1}};
};

State describe_tensor(const Tensor& tensor, const std::string& entry, const std::optional<Layout>& view,
                      bool with_device) {
  State::Dict fields{{"entry", entry}};
  if (with_device && !tensor.device().is_cpu()) fields.emplace_back("device", to_string(tensor.device()));
  if (tensor.requires_grad()) fields.emplace_back("requires_grad", true);
  if (view) {
    fields.emplace_back("shape", json::from_shape(view->shape));
    fields.emplace_back("strides", json::from_shape(view->strides));
    fields.emplace_back("offset", view->offset);
  } else if (!tensor.is_contiguous() && is_dense(layout_of(tensor))) {
    fields.emplace_back("order", json::from_shape(order_of(layout_of(tensor))));
  }
  return fields;
}

Tensor reordered(const Tensor& tensor, const Dims& order) {
  const bool is_permutation = std::ssize(order) == tensor.dim() && !order.empty() && std::ranges::min(order) == 0 &&
                              wrap_dims(order, tensor.dim()).size() == order.size();
  if (!is_permutation) fail("the order {} does not fit a tensor of shape {}", order, tensor.shape());
  return copy_with_layout(tensor, dense_in_order(tensor.shape(), order));
}

}  // namespace

Records make_records(const Tensors& tensors, const std::vector<std::string>& names, bool with_devices) {
  Names taken;
  Records made{{}, State::List(tensors.size())};
  for (const auto& [elements, members] : find_clusters(tensors)) {
    const Cluster::Member& first = members.front();
    const std::string name = taken.claim(names[first.index] + (first.view ? "#storage" : ""));
    made.entries.emplace_back(name, elements);
    for (const auto& [index, view] : members)
      made.records[index] = describe_tensor(tensors[index], name, view, with_devices);
  }
  return made;
}

RecordReader::RecordReader(const Source& source, const safetensors::Header& header, const State& records,
                           const Placement& place)
    : records_(records.as<State::List>()), tensors_(records_.size()), place_(place) {
  Tensors entries = safetensors::read_tensors(source, header);
  for (std::size_t index = 0; index < entries.size(); ++index)
    entries_[header.entries[index].name].tensor = std::move(entries[index]);
}

Tensor RecordReader::tensor(int64_t index) {
  const State& fields = record(index);
  Tensor& tensor = tensors_[index];
  if (tensor.defined()) return tensor;

  Entry& source = entry(fields);
  if (!std::exchange(source.is_taken, true)) {
    if (const State* order = fields.find("order")) source.tensor = reordered(source.tensor, json::to_shape(*order));
    const State* device = fields.find("device");
    source.tensor = place_(source.tensor, device ? device->as<std::string>() : "cpu");
  }
  if (const State* shape = fields.find("shape"))
    tensor = checked_view(source.tensor, {json::to_shape(*shape), json::to_shape(fields.at("strides")),
                                          fields.at("offset").as<int64_t>()});
  else
    tensor = source.tensor.detach();
  if (const State* requires_grad = fields.find("requires_grad")) tensor.requires_grad_(requires_grad->as<bool>());
  return tensor;
}

State::Bytes RecordReader::bytes(int64_t index) {
  Entry& source = entry(record(index));
  if (std::exchange(source.is_taken, true) || source.tensor.dtype() != DType::UInt8)
    fail("its bytes have no uint8 tensor of their own");
  State::Bytes bytes{std::string(source.tensor.numel(), '\0')};
  source.tensor.read(bytes.data.data(), DType::UInt8);
  return bytes;
}

const State& RecordReader::record(int64_t index) const {
  if (index < 0 || index >= std::ssize(records_)) fail("its state refers to tensor {} of {}", index, records_.size());
  return records_[index];
}

RecordReader::Entry& RecordReader::entry(const State& record) {
  const auto& name = record.at("entry").as<std::string>();
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail("its state refers to the tensor '{}', which is missing", name);
  return found->second;
}

}  // namespace treadle::checkpoint
