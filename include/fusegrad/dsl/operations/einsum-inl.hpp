#pragma once

#include <fusegrad/dsl/operations/einsum.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <map>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {
namespace contraction {

inline bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

/// Those of the `labels` that are, or are not, among the `others`.
inline std::string filter(std::string labels, std::string_view others, bool among) {
  std::erase_if(labels, [&](char label) { return has(others, label) != among; });
  return labels;
}

/// A tensor with a label for each axis.
struct Labelled {
  Value value;
  std::string labels;

  [[nodiscard]] Dims sizes(std::string_view of) const {
    Dims shape;
    for (const char label : of) shape.push_back(has(labels, label) ? value->shape()[labels.find(label)] : 1);
    return shape;
  }

  /// With its axes in this order, and a size of 1 for the labels that it lacks.
  [[nodiscard]] Value arranged(const std::string& order) const {
    std::vector<std::size_t> axes;
    for (const char label : filter(order, labels, true)) axes.push_back(labels.find(label));
    return ir::reshape(ir::transpose(value, std::move(axes)), sizes(order));
  }

  /// Summed over all labels but the `kept` ones.
  [[nodiscard]] Labelled summed(std::string_view kept) const {
    std::vector<std::size_t> axes;
    for (const char label : filter(labels, kept, false)) axes.push_back(labels.find(label));
    if (axes.empty()) return *this;
    return {without_axes(ir::reduce(ir::Reduction::sum, value, axes), axes), filter(labels, kept, true)};
  }

  /// A label that occurs twice takes a diagonal.
  [[nodiscard]] Labelled without_repeats() const {
    for (std::size_t axis = 0; axis < labels.size(); ++axis) {
      const std::size_t first = labels.find(labels[axis]);
      if (first == axis) continue;
      const Lines own("einsum", value, static_cast<std::int64_t>(axis));
      const Value on_diagonal =
          equal(own.positions(), Lines("einsum", value, static_cast<std::int64_t>(first)).positions());
      return Labelled{own.finish(own.sum(where(on_diagonal, value, 0))), std::string(labels).erase(axis, 1)}
          .without_repeats();
    }
    return *this;
  }
};

/// The product of two operands, summed over all labels but the `kept` ones.
inline Labelled contract(const Labelled& left, const Labelled& right, const std::string& kept) {
  const Labelled a = left.summed(kept + right.labels);
  const Labelled b = right.summed(kept + left.labels);
  const std::string shared = filter(a.labels, b.labels, true);
  const std::string batch = filter(shared, kept, true);
  const std::string m = filter(a.labels, shared, false);
  const std::string n = filter(b.labels, shared, false);
  const std::string k = filter(shared, kept, false);
  const std::string labels = batch + m + n;
  if (k.empty() || m.empty() || n.empty())
    return Labelled{a.arranged(labels + k) * b.arranged(labels + k), labels + k}.summed(labels);
  const auto matrices = [&](const Labelled& x, const std::string& rows, const std::string& columns) {
    Dims shape = x.sizes(batch);
    shape.insert(shape.end(), {element_count(x.sizes(rows)), element_count(x.sizes(columns))});
    return ir::reshape(x.arranged(batch + rows + columns), std::move(shape));
  };
  const Value product = ir::matmul(matrices(a, m, k), matrices(b, k, n));
  return {split_axis(split_axis(product, batch.size() + 1, b.sizes(n)), batch.size(), a.sizes(m)), labels};
}

/// Axes of size 1 are dropped where their label is longer elsewhere, which is how they broadcast.
inline std::vector<Labelled> labelled_operands(std::string_view text, std::span<const Value> operands,
                                               const Equation& equation) {
  std::map<char, Size> sizes;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    for (std::size_t axis = 0; const Size own : operands[i]->shape()) {
      Size& size = sizes.try_emplace(equation.operand(i)[axis++], own).first->second;
      if (size == 1) size = own;
      if (own == size || own == 1) continue;
      throw Error(ErrorCode::shape_mismatch, fmt::format("einsum: in \"{}\", one label has the sizes {} and {}", text,
                                                         to_string(size), to_string(own)));
    }
  }
  std::vector<Labelled> labelled;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    std::string labels;
    Dims shape;
    for (std::size_t axis = 0; const char label : equation.operand(i)) {
      if (operands[i]->shape()[axis++] != sizes.at(label)) continue;
      labels += label;
      shape.push_back(sizes.at(label));
    }
    labelled.push_back(
        Labelled{ir::reshape(widened(operands[i]), std::move(shape)), std::move(labels)}.without_repeats());
  }
  return labelled;
}

}  // namespace contraction

FUSEGRAD_FUNC Value einsum(std::string_view text, std::span<const Value> operands) {
  std::vector<std::size_t> ranks;
  for (const Value& operand : operands) ranks.push_back(operand->rank());
  const Equation equation(text, ranks);
  if (!equation.is_valid()) {
    throw Error(ErrorCode::shape_mismatch,
                fmt::format("einsum: \"{}\" is no equation for operands with {} axes", text, ranks));
  }
  const std::vector<contraction::Labelled> labelled = contraction::labelled_operands(text, operands, equation);
  const std::string result(equation.result());
  contraction::Labelled product = labelled[0];
  for (std::size_t i = 1; i < labelled.size(); ++i) {
    std::string kept = result;
    for (const contraction::Labelled& later : std::span(labelled).subspan(i + 1)) kept += later.labels;
    product = contraction::contract(product, labelled[i], kept);
  }
  return converted(product.summed(result).arranged(result), operands[0]->element());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
