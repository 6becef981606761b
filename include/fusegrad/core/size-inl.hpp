#pragma once

#include <cstdlib>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/name.hpp>
#include <fusegrad/core/size.hpp>
#include <fusegrad/core/symbols.hpp>
#include <limits>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI {

FUSEGRAD_FUNC Size Size::batch() {
  static const Size batch = named("batch");
  return batch;
}

FUSEGRAD_FUNC Size Size::named(std::string_view name) {
  if (detail::is_identifier(name)) return detail::symbols::intern({std::string(name)});
  throw Error(ErrorCode::invalid_option,
              "the name of a run-time size must be an identifier, not \"" + std::string(name) + '"');
}

FUSEGRAD_FUNC std::int64_t Size::number() const {
  if (is_fixed()) return factor_;
  throw Error(ErrorCode::shape_mismatch, "a size of " + to_string(*this) + " stands where only a fixed one can");
}

FUSEGRAD_FUNC std::span<const Size> Size::factors() const {
  return is_fixed() ? std::span<const Size>() : symbol_->factors;
}
FUSEGRAD_FUNC std::span<const Size> Size::names() const {
  return is_fixed() ? std::span<const Size>() : symbol_->names;
}
FUSEGRAD_FUNC bool Size::has_batch() const { return std::ranges::count(names(), batch()) != 0; }

FUSEGRAD_FUNC std::int64_t Size::at(const SizeValues& values) const {
  Size product = factor_;
  for (const Size factor : factors()) {
    const Symbol& symbol = *factor.symbol_;
    Size sum;
    for (const Size term : symbol.terms) sum = sum + term.at(values);
    const std::int64_t* const given = symbol.terms.empty() ? values.find(factor) : &sum.factor_;
    if (given == nullptr) throw Error(ErrorCode::bad_binding, "the size " + symbol.text + " has no value here");
    const std::int64_t value = detail::symbols::floor_of(*given, symbol.divisor);
    product = product * (values.are_estimates() && value < 1 ? 1 : value);
  }
  return product.factor_;
}

FUSEGRAD_FUNC bool Size::never_exceeds(Size other) const {
  if (is_fixed() && other.is_fixed()) return factor_ <= other.factor_;
  return detail::symbols::Sum().add(other).add(*this, -1).is_never_negative();
}

FUSEGRAD_FUNC bool Size::is_dominated_by(Size other) const {
  if (other.has_factors_of(*this) && factor_ <= other.factor_) return true;
  std::int64_t total = 0;
  for (const detail::symbols::Sum sum = detail::symbols::Sum().add(*this); const Size term : sum.terms()) {
    if (term.factor_ > 0 && !other.has_factors_of(term)) return never_exceeds(other);
    total += std::max<std::int64_t>(term.factor_, 0);
  }
  return total <= other.factor_;
}

FUSEGRAD_FUNC bool Size::has_factors_of(Size other) const {
  return symbol_ == other.symbol_ || std::ranges::includes(factors(), other.factors());
}

FUSEGRAD_FUNC std::strong_ordering Size::compare_symbols(Size other) const {
  return degree() != other.degree() ? degree() <=> other.degree() : symbol_->text <=> other.symbol_->text;
}

FUSEGRAD_FUNC Size operator*(Size a, Size b) {
  const bool is_small = ((std::abs(a.factor()) | std::abs(b.factor())) >> 31) == 0;  // which saves a division
  if (!is_small && b.factor() != 0 &&
      std::abs(a.factor()) > std::numeric_limits<std::int64_t>::max() / std::abs(b.factor())) {
    throw Error(ErrorCode::unsupported, "a size of " + to_string(a) + " times " + to_string(b) + " exceeds 64 bits");
  }
  if (a.is_fixed() || b.is_fixed()) return {a.factor() * b.factor(), a.is_fixed() ? b.symbol() : a.symbol()};
  std::vector<Size> factors;
  std::ranges::merge(a.factors(), b.factors(), std::back_inserter(factors));
  return {a.factor() * b.factor(), detail::symbols::product_of(std::move(factors)).symbol()};
}

FUSEGRAD_FUNC Size operator+(Size a, Size b) {
  if (a.symbol() != b.symbol()) return detail::symbols::Sum().add(a).add(b).size();
  if ((a.factor() < 0) == (b.factor() < 0) &&
      std::abs(a.factor()) > std::numeric_limits<std::int64_t>::max() - std::abs(b.factor())) {
    throw Error(ErrorCode::unsupported, "a size of " + to_string(a) + " plus " + to_string(b) + " exceeds 64 bits");
  }
  return {a.factor() + b.factor(), a.symbol()};
}

FUSEGRAD_FUNC Size operator-(Size a, Size b) { return a + Size(-b.factor(), b.symbol()); }

FUSEGRAD_FUNC Size operator/(Size a, Size b) {
  if (b.is_fixed() || a.symbol() == b.symbol()) return {a.factor() / b.factor(), b.is_fixed() ? a.symbol() : nullptr};
  std::vector<Size> factors;
  std::ranges::set_difference(a.factors(), b.factors(), std::back_inserter(factors));
  return {a.factor() / b.factor(), detail::symbols::product_of(std::move(factors)).symbol()};
}

FUSEGRAD_FUNC Size floor_div(Size a, std::int64_t divisor) {
  return a.divisible_by(divisor) ? a / divisor : detail::symbols::Sum().add(a).divided(divisor);
}

FUSEGRAD_FUNC Size common_symbols(Size a, Size b) {
  std::vector<Size> factors;
  std::ranges::set_intersection(a.factors(), b.factors(), std::back_inserter(factors));
  return detail::symbols::product_of(std::move(factors));
}

FUSEGRAD_FUNC void SizeValues::set(Size name, std::int64_t value) {
  const auto place = std::ranges::lower_bound(entries_, name, {}, &Entry::first);
  place != entries_.end() && place->first == name ? void(place->second = value)
                                                  : void(entries_.emplace(place, name, value));
}

FUSEGRAD_FUNC const std::int64_t* SizeValues::find(Size name) const {
  for (const auto& [own, value] : entries_) {
    if (own == name) return &value;
  }
  return nullptr;
}

FUSEGRAD_FUNC std::int64_t SizeValues::batch() const {
  const std::int64_t* const value = find(Size::batch());
  return value != nullptr ? *value : 1;
}

FUSEGRAD_FUNC Size element_count(std::span<const Size> dims) {
  Size count = 1;
  for (const Size size : dims) count = count * size;
  return count;
}

FUSEGRAD_FUNC Dims shape_at(const Dims& dims, const SizeValues& values) {
  Dims fixed = dims;
  for (Size& size : fixed) size = size.at(values);
  return fixed;
}

FUSEGRAD_FUNC void add_names(Size size, std::vector<Size>& names) {
  for (const Size name : size.names()) {
    if (std::ranges::count(names, name) == 0) names.insert(std::ranges::lower_bound(names, name), name);
  }
}

FUSEGRAD_FUNC Size byte_count(const TensorType& type) { return element_count(type.shape) * bytes_of(type.element); }

FUSEGRAD_FUNC std::string to_string(Size size) {
  if (size.is_fixed()) return std::to_string(size.factor());
  return size.factor() == 1 ? size.symbol()->text
                            : std::to_string(size.factor()) + "*" + detail::symbols::bracketed(size);
}

FUSEGRAD_FUNC std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (const Size size : dims) text += (text.size() > 1 ? ", " : "") + to_string(size);
  return text + "]";
}

FUSEGRAD_FUNC std::string to_string(const TensorType& type) {
  return std::string(name_of(type.element)) + to_string(type.shape);
}

FUSEGRAD_FUNC std::string to_string(const SizeValues& values) {
  std::string text;
  for (const auto& [name, value] : values.entries()) {
    if (!text.empty()) text += name == values.entries().back().first ? " and " : ", ";
    text += (name == Size::batch() ? "a batch of " : to_string(name) + " = ") + std::to_string(value);
  }
  return text.empty() ? "its fixed sizes" : text;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
