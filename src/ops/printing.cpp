#include "treadle/printing.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <ostream>

#include "ops/support.hpp"
#include "treadle/runtime.hpp"

namespace treadle {
namespace {

constexpr std::string_view kPrefix = "tensor(";
/// The smallest double has this many digits after the point.
constexpr int64_t kMaxPrecision = 1074;

std::mutex options_mutex;
PrintOptions current_options;

/// The text of each element, and the room that a line sets aside for one.
struct Column {
  std::vector<std::string> texts;
  std::size_t width = 1;

  void align_right() {
    for (std::string& text : texts) text.insert(0, width - std::min(width, text.size()), ' ');
  }
};

Column format_integers(const Tensor& x) {
  Column column;
  for (const int64_t value : x.to_vector<int64_t>()) {
    const Scalar number = x.dtype() == DType::UInt64 ? Scalar(static_cast<std::uint64_t>(value)) : Scalar(value);
    column.texts.push_back(to_string(x.dtype() == DType::Bool ? Scalar(value != 0) : number));
    column.width = std::max(column.width, column.texts.back().size());
  }
  return column;
}

/// Only finite numbers other than zero have a say in the notation and the width.
bool is_ordinary(double value) { return std::isfinite(value) && value != 0; }

Column format_floats(const Tensor& x, const PrintOptions& options) {
  const std::vector<double> values = x.to_vector<double>();
  double least = std::numeric_limits<double>::infinity();
  double most = 0;
  bool whole = true;
  for (const double value : values) {
    if (!is_ordinary(value)) continue;
    least = std::min(least, std::abs(value));
    most = std::max(most, std::abs(value));
    whole = whole && value == std::ceil(value);
  }
  const bool scientific = most > 0 && options.scientific.value_or(most / least > 1000 || most > 1e8 || least < 1e-4);

  const auto text_of = [&](double value) -> std::string {
    if (std::isnan(value)) return "nan";
    if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
    if (scientific) return fmt::format("{:.{}e}", value, options.precision);
    return whole ? fmt::format("{:.0f}.", value) : fmt::format("{:.{}f}", value, options.precision);
  };
  Column column;
  for (const double value : values) {
    column.texts.push_back(text_of(value));
    if (is_ordinary(value)) column.width = std::max(column.width, column.texts.back().size());
  }
  return column;
}

Column format_elements(const Tensor& x, const PrintOptions& options) {
  Column column = is_integral(x.dtype()) ? format_integers(x) : format_floats(real(x), options);
  column.align_right();
  if (!is_complex(x.dtype())) return column;
  const Column imaginary = format_floats(imag(x), options);
  for (std::size_t i = 0; i < column.texts.size(); ++i) {
    column.texts[i] += (imaginary.texts[i].starts_with('-') ? "" : "+") + imaginary.texts[i] + 'j';
  }
  column.width += imaginary.width + 1;
  return column;
}

/// Lays out the elements of a tensor that has some, in nested brackets.
class Brackets {
 public:
  Brackets(const Tensor& x, const PrintOptions& options)
      : shape_(x.shape()), options_(options), summarised_(x.numel() > options.threshold) {
    // One view of all that is shown, in which a dimension that is cut becomes two: which edge, and where in it.
    Layout shown{{}, {}, x.storage_offset()};
    for (int64_t dim = 0; dim < x.dim(); ++dim) {
      if (is_cut(dim)) {
        shown.shape.push_back(2);
        shown.strides.push_back((shape_[dim] - options.edge_items) * x.strides()[dim]);
      }
      shown.shape.push_back(is_cut(dim) ? options.edge_items : shape_[dim]);
      shown.strides.push_back(x.strides()[dim]);
    }
    column_ = format_elements(prim::alias(x, shown).cpu(), options);
    write(0);
  }

  std::string text() && { return std::move(text_); }

 private:
  bool is_cut(int64_t dim) const { return summarised_ && shape_[dim] - options_.edge_items > options_.edge_items; }

  void write(int64_t dim) {
    const int64_t inner_dims = std::ssize(shape_) - dim - 1;
    if (inner_dims < 0) {
      text_ += column_.texts[next_++];
      return;
    }
    const int64_t indent = std::ssize(kPrefix) + dim;
    const int64_t room = (options_.line_width - indent) / static_cast<int64_t>(column_.width + 2);
    const int64_t per_line = inner_dims > 0 ? 1 : std::max<int64_t>(room, 1);
    const std::string line_break =
        ',' + std::string(std::max<int64_t>(inner_dims, 1), '\n') + std::string(indent + 1, ' ');
    const int64_t count = is_cut(dim) ? 2 * options_.edge_items + 1 : shape_[dim];
    text_ += '[';
    for (int64_t i = 0; i < count; ++i) {
      if (i > 0) text_ += i % per_line == 0 ? line_break : ", ";
      if (is_cut(dim) && i == options_.edge_items)
        text_ += inner_dims == 0 && i > 0 ? " ..." : "...";
      else
        write(dim + 1);
    }
    text_ += ']';
  }

  Shape shape_;
  PrintOptions options_;
  bool summarised_;
  Column column_;
  std::size_t next_ = 0;
  std::string text_;
};

/// What the elements alone do not tell.
std::vector<std::string> attributes_of(const Tensor& x, const PrintOptions& options) {
  std::vector<std::string> attributes;
  const Device device = x.device();
  if (device.type != default_device().type || (!device.is_cpu() && device != current_device(device.type))) {
    attributes.push_back(fmt::format("device='{}'", device));
  }
  const bool empty = x.numel() == 0;
  const bool is_meta = device.type == DeviceType::Meta;
  if (is_meta || (empty ? x.dim() != 1 : options.edge_items == 0)) {
    const std::string sizes = to_string(x.shape());
    attributes.push_back(fmt::format("size=({}{})", sizes.substr(1, sizes.size() - 2), x.dim() == 1 ? "," : ""));
  }
  const DType dtype = x.dtype();
  const bool evident = dtype == DType::Bool || dtype == DType::Int64 || dtype == complex_dtype(default_dtype());
  if (dtype != default_dtype() && (empty || is_meta || !evident))
    attributes.push_back(fmt::format("dtype=torch.{}", dtype));
  if (!x.is_leaf())
    attributes.push_back(fmt::format("grad_fn=<{}>", x.grad_fn()));
  else if (x.requires_grad())
    attributes.emplace_back("requires_grad=True");
  return attributes;
}

void set_printoptions(std::optional<int64_t> precision, std::optional<double> threshold,
                      std::optional<int64_t> edgeitems, std::optional<int64_t> linewidth, std::string_view profile,
                      std::optional<bool> sci_mode) {
  const OpCall call("set_printoptions");
  constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
  PrintOptions options = profile.empty() ? print_options() : PrintOptions();
  if (profile == "short")
    options = {.precision = 2, .edge_items = 2};
  else if (profile == "full")
    options.threshold = kNever;
  else if (!profile.empty() && profile != "default")
    fail(ErrorKind::Value, "`profile` must be 'default', 'short' or 'full', not '{}'", profile);
  if (precision) options.precision = static_cast<int>(std::clamp<int64_t>(*precision, -1, kMaxPrecision));
  if (threshold) options.threshold = *threshold < 0x1p63 ? Scalar(*threshold).integer() : kNever;
  options.edge_items = edgeitems.value_or(options.edge_items);
  options.line_width = linewidth.value_or(options.line_width);
  options.scientific = sci_mode;
  set_print_options(options);
}

}  // namespace

PrintOptions print_options() {
  const std::scoped_lock lock(options_mutex);
  return current_options;
}

void set_print_options(const PrintOptions& options) {
  if (options.precision < 0) fail(ErrorKind::Value, "the precision must not be negative");
  if (options.edge_items < 0) fail(ErrorKind::Value, "cannot show {} items at each edge", options.edge_items);
  if (options.line_width < 0) fail(ErrorKind::Value, "a line cannot be {} characters wide", options.line_width);
  const std::scoped_lock lock(options_mutex);
  current_options = options;
}

std::string to_string(const Tensor& tensor) {
  const Untraced untraced;
  if (!tensor.defined()) return "None";
  const OpCall call("print");
  const PrintOptions options = print_options();
  std::string text(kPrefix);
  if (tensor.device().type == DeviceType::Meta)
    text += "...";
  else
    text += tensor.numel() == 0 ? "[]" : Brackets(tensor, options).text();
  // PyTorch takes the elements' last line to be two characters longer than it is.
  std::size_t used = text.size() - (text.rfind('\n') + 1) + 2;
  for (const std::string& attribute : attributes_of(tensor, options)) {
    const bool fits = static_cast<int64_t>(used + 2 + attribute.size()) <= options.line_width;
    text += (fits ? ", " : ",\n" + std::string(kPrefix.size(), ' ')) + attribute;
    used = (fits ? used + 2 : kPrefix.size()) + attribute.size();
  }
  return text + ')';
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) { return stream << to_string(tensor); }

namespace {
const table::Rows kRows{
    table::op<set_printoptions>(
        "(precision=None, threshold=None, edgeitems=None, linewidth=None, profile=None, sci_mode=None)", kFunction,
        "Sets how tensors print. `profile` is 'default', 'short' or 'full'."),
};
}  // namespace

}  // namespace treadle
