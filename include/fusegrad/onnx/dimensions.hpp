// Turns the symbolic dimensions of a model's inputs into run-time sizes.
#pragma once

#include <charconv>
#include <fusegrad/core/name.hpp>
#include <fusegrad/onnx/proto.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

using SizesByName = std::map<std::string, Size, std::less<>>;

class Dimensions {
 public:
  /// `given` overrides the sizes of some names.
  Dimensions(const std::vector<Port>& inputs, SizesByName given) : sizes_(std::move(given)) {
    const std::vector<std::string> names = names_in(inputs);
    for (const auto& [name, size] : sizes_) {
      if (std::ranges::count(names, name) == 0 || size.factor() < 0) {
        throw Error(ErrorCode::invalid_option,
                    fmt::format("read_onnx: .sizes gives {} the size {}, and the inputs' dimensions are [{}]",
                                excerpt(name), to_string(size), fmt::join(names, ", ")));
      }
    }
    const auto named_batch =
        std::ranges::find_if(names, [](const std::string& name) { return name.starts_with("batch"); });
    if (named_batch != names.end()) {
      sizes_.emplace(*named_batch, Size::batch());
    } else if (!inputs.empty()) {
      sizes_.emplace(name_of(inputs[0], 0), Size::batch());
    }
    for (const std::string& name : names) {
      if (is_identifier(name) && !sizes_.contains(name)) sizes_.emplace(name, fresh(name));
    }
    for (const std::string& name : names) {
      if (sizes_.contains(name)) continue;
      const std::optional<Size> formula = parse(name);
      sizes_.emplace(name, formula ? *formula : fresh(name));
    }
  }

  /// Nothing if the file does not even give its rank.
  [[nodiscard]] std::optional<Dims> shape_of(const Port& input) const {
    if (!input.shape) return std::nullopt;
    Dims shape;
    for (const Dimension& dimension : *input.shape) {
      const auto* number = std::get_if<std::int64_t>(&dimension);
      shape.push_back(number != nullptr ? *number : sizes_.at(name_of(input, shape.size())));
    }
    return shape;
  }

 private:
  static constexpr std::size_t longest_name = 64;

  /// Empty unless the axis is symbolic. One without a name is the batch if it comes first.
  static std::string name_of(const Port& input, std::size_t axis) {
    if (!input.shape || axis >= input.shape->size()) return "";
    const auto* name = std::get_if<std::string>(&(*input.shape)[axis]);
    if (name == nullptr) return "";
    if (!name->empty() && *name != "?") return *name;
    return axis == 0 ? "batch" : fmt::format("{}_{}", input.name.substr(0, longest_name), axis);
  }

  static std::vector<std::string> names_in(const std::vector<Port>& inputs) {
    std::vector<std::string> names;
    std::set<std::string> seen{""};
    for (const Port& input : inputs) {
      for (std::size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
        if (seen.insert(name_of(input, axis)).second) names.push_back(name_of(input, axis));
      }
    }
    return names;
  }

  /// A size that no other dimension has, with as much of the name as an identifier can keep.
  Size fresh(std::string_view wish) {
    std::string stem(wish.substr(0, longest_name));
    std::ranges::replace_if(stem, [](char c) { return !is_identifier(std::string{'_', c}); }, '_');
    if (!is_identifier(stem)) stem.insert(0, "size_");
    std::string name = stem;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", stem, taken_.size() + repeats_++);
    return Size::named(name);
  }

  /// Sums of products of small numbers and of other dimensions, such as "past_length + length" and "2*s0".
  [[nodiscard]] std::optional<Size> parse(std::string_view text) const {
    if (text.size() > longest_name) return std::nullopt;
    for (const char operation : {'+', '*'}) {
      const std::size_t at = text.find(operation);
      if (at == std::string_view::npos) continue;
      const std::optional<Size> left = parse(text.substr(0, at));
      const std::optional<Size> right = parse(text.substr(at + 1));
      if (!left || !right) return std::nullopt;
      return operation == '+' ? *left + *right : *left * *right;
    }
    while (text.starts_with(' ')) text.remove_prefix(1);
    while (text.ends_with(' ')) text.remove_suffix(1);
    if (const auto known = sizes_.find(text); known != sizes_.end() && is_identifier(text)) return known->second;
    std::uint16_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc() && end == text.data() + text.size() ? std::optional<Size>(number) : std::nullopt;
  }

  SizesByName sizes_;
  std::set<std::string> taken_{"batch"};
  std::size_t repeats_ = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
