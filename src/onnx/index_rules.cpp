// Reading and writing by position. A write finds its places by reading them from a tensor of positions.

#include <algorithm>

#include "core/geometry.hpp"
#include "onnx/rule.hpp"

namespace treadle::onnx {
namespace {

std::vector<std::string> parts_of(const std::string& text, char separator) {
  std::vector<std::string> parts(text.empty() ? 0 : 1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else if (letter != ' ') {
      parts.back() += letter;
    }
  }
  return parts;
}

bool is_mask(const Value& index) { return itemsize(index.dtype) == 1; }

/// Applies the key of `getitem`, as `ops/subscript_key.hpp` spells it. The example has shown that it is valid.
class Subscript {
 public:
  Subscript(const Call& call, const Value& x, Values numbers, Values tensors)
      : call_(call), x_(x), rank_(x.rank()), numbers_(std::move(numbers)), tensors_(std::move(tensors)) {}

  Value apply(const std::vector<std::string>& key) && {
    int64_t spare = rank_ - std::ranges::count_if(key, [](const std::string& item) {
                      return item != "None" && item != "..." && item != "t";
                    });
    for (const Value& index : tensors_) spare -= is_mask(index) ? index.rank() : 1;
    for (const std::string& item : key) {
      if (item == "True" || item == "False") call_.refuse("with a bool as an index");
      if (item == "...") {
        dim_ += std::exchange(spare, 0);
      } else if (item == "None") {
        x_ = unsqueeze(x_, dim_++);
        ++rank_;
      } else if (item == "t") {
        add_tensor(tensors_[next_tensor_++]);
      } else if (item.find(':') == std::string::npos) {
        select(bound(item, 0));
      } else {
        add_slice(parts_of(item, ':'));
      }
    }
    return indices_.empty() ? x_ : gathered();
  }

 private:
  Value bound(const std::string& text, int64_t otherwise) {
    if (text == "n") return numbers_[next_number_++];
    return call_.graph.constant(text.empty() ? otherwise : std::stoll(text), DType::Int64);
  }

  void select(const Value& position) {
    x_ = take(x_, dim_, position);
    --rank_;
  }

  void add_slice(std::vector<std::string> bounds) {
    bounds.resize(3);
    if (bounds != std::vector<std::string>(3)) {
      const Value start = vector({bound(bounds[0], 0)});
      const Value end = vector({bound(bounds[1], INT64_MAX)});
      x_ = node("Slice", {x_, start, end, Shape{dim_}, vector({bound(bounds[2], 1)})});
    }
    ++dim_;
  }

  void add_tensor(const Value& index) {
    if (is_mask(index) && index.rank() == 0) call_.refuse("with a bool as an index");
    if (index.rank() == 0) return select(index);
    joint_rank_ = std::max(joint_rank_, is_mask(index) ? 1 : index.rank());
    for (int64_t i = 0; i < (is_mask(index) ? index.rank() : 1); ++i) {
      indices_.push_back(is_mask(index) ? take(node("NonZero", {index}), 0, i) : cast(index, DType::Int64));
      indexed_.push_back(dim_++);
    }
  }

  Value gathered() const {
    if (indices_.size() == 1) return take(x_, indexed_[0], indices_[0]);
    Value joint = indices_[0];
    for (std::size_t i = 1; i < indices_.size(); ++i) joint = joint + indices_[i];
    Values coordinates;
    for (const Value& index : indices_) coordinates.push_back(unsqueeze(node("Expand", {index, sizes(joint)}), -1));
    Shape order = indexed_;
    for (int64_t dim = 0; dim < rank_; ++dim) {
      if (std::ranges::count(indexed_, dim) == 0) order.push_back(dim);
    }
    const Value taken = node("GatherND", {permute(x_, order), concatenate(coordinates, -1)});
    // The dimensions of the indices come first, unless those that they replace were neighbours.
    const auto count = std::ssize(indexed_);
    order.clear();
    for (int64_t dim = 0; dim < rank_ - count + joint_rank_; ++dim) order.push_back(dim);
    if (indexed_.back() - indexed_[0] < count)
      std::rotate(order.begin(), order.begin() + joint_rank_, order.begin() + joint_rank_ + indexed_[0]);
    return permute(taken, order);
  }

  const Call& call_;
  Value x_;
  int64_t rank_;
  Values numbers_;
  Values tensors_;
  std::size_t next_number_ = 0;
  std::size_t next_tensor_ = 0;
  /// The dimension that the next item applies to.
  int64_t dim_ = 0;
  /// The tensors of positions, the dimension of each, and the rank that they broadcast to.
  Values indices_;
  Shape indexed_;
  int64_t joint_rank_ = 0;
};

Value subscript(const Call& c, const Value& x) {
  if (const Values& indices = c["indices"].values; !indices.empty())
    return Subscript(c, x, {}, indices).apply(std::vector<std::string>(indices.size(), "t"));
  return Subscript(c, x, c["numbers"].values, c["tensors"].values).apply(parts_of(c["key"].text(), ','));
}

Results assign(const Call& c) {
  const Value& elements = c[c["value"] ? "value" : "values"].value();
  return put(c.input(), subscript(c, positions_in(c.input())), elements, c["accumulate"].flag());
}

Value gather(const Value& x, int64_t dim, const Value& index) {
  return node("GatherElements", {x, cast(index, DType::Int64)}, {{"axis", dim}});
}

Results take_along_dim(const Call& c) {
  const Value& x = c.input();
  const Value& index = c["indices"].value();
  if (!c["dim"]) return take(reshape(x, Shape{-1}), 0, reshape(index, Shape{-1}));
  const int64_t dim = wrap_dim(c.dim(), x.rank());
  const auto spread = [&](const Value& a, const Value& b) {
    return node("Expand", {a, vector({sizes(b, 0, dim), 1, sizes(b, dim + 1, b.rank())})});
  };
  return gather(spread(x, index), dim, spread(index, x));
}

Results scatter(const Call& c) {
  const Value& index = c["index"].value();
  Value source = c[3].as(c.dtype);
  // The source may be larger than the index.
  if (source.rank() > 0) source = node("Slice", {source, Shape(index.rank(), 0), sizes(index)});
  const std::string reduction = c["reduce"].text();
  if (reduction == "multiply") c.refuse("with reduce='multiply'");
  return put(c.input(), gather(positions_in(c.input()), c.dim(), index), source,
             reduction == "add" || c.op.name.starts_with("scatter_add"));
}

Value put_slices(const Call& c, const Value& elements, bool adds) {
  const Value positions = take(positions_in(c.input()), c.dim(), reshape(c["index"].value(), Shape{-1}));
  return put(c.input(), positions, elements, adds);
}

Results masked_select(const Call& c) {
  const Value x = node("Expand", {c.input(), sizes(c["mask"].value())});
  return node("Compress", {reshape(x, Shape{-1}), reshape(node("Expand", {c["mask"].value(), sizes(x)}), Shape{-1})});
}

Results one_hot(const Call& c) {
  const Value count = c["num_classes"].integer() < 0 ? reduce("Max", c.input(), {}, false) + 1 : c[1].value();
  return compare(unsqueeze(c.input(), -1), "==", iota(count));
}

const Rules kRules{
    TREADLE_RULE("getitem", subscript(c, c.input())),
    {"setitem index_put", assign},
    TREADLE_RULE("embedding", take(c["weight"].value(), 0, c.input())),
    TREADLE_RULE("index_select", take(c.input(), c.dim(), reshape(c["index"].value(), Shape{-1}))),
    TREADLE_RULE("gather", gather(c.input(), c.dim(), c["index"].value())),
    {"take_along_dim", take_along_dim},
    {"scatter scatter_add", scatter},
    TREADLE_RULE("index_add", put_slices(c, c["source"].as(c.dtype) * c["alpha"].as(c.dtype), true)),
    TREADLE_RULE("index_copy index_fill", put_slices(c, c[3].value(), false)),
    {"masked_select", masked_select},
    TREADLE_RULE("argwhere", permute(node("NonZero", {c.input()}), {1, 0})),
    {"one_hot", one_hot},
};

}  // namespace
}  // namespace treadle::onnx
