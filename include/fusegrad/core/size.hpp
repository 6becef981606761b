// Shapes as values. Every size is a number times a product of symbols, whose values each call of a program gives.
#pragma once

#include <compare>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/element.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

class SizeValues;
struct Symbol;

/// Arithmetic keeps sizes in a normal form, so `h + 2 - 2` is `h`. Equal sizes have equal values, but not the other way
/// round. The ordering only serves containers: `at_most` compares magnitudes.
class Size {
 public:
  constexpr Size() = default;
  constexpr Size(std::int64_t number) : factor_(number) {}  // NOLINT(*-explicit-*): a number is a size
  constexpr Size(std::int64_t factor, const Symbol* symbol)
      : factor_(factor), symbol_(factor == 0 ? nullptr : symbol) {}

  FUSEGRAD_FUNC static Size batch();
  /// Throws unless the name is an identifier.
  FUSEGRAD_FUNC static Size named(std::string_view name);

  /// A number that always divides it.
  [[nodiscard]] constexpr std::int64_t factor() const { return factor_; }
  /// What the factor multiplies. Null if the size is fixed.
  [[nodiscard]] constexpr const Symbol* symbol() const { return symbol_; }
  [[nodiscard]] constexpr Size unit() const { return {1, symbol_}; }
  [[nodiscard]] constexpr bool is_fixed() const { return symbol_ == nullptr; }
  /// For a size that must be fixed.
  [[nodiscard]] FUSEGRAD_FUNC std::int64_t number() const;

  /// The symbols in its product, with repeats.
  [[nodiscard]] FUSEGRAD_FUNC std::span<const Size> factors() const;
  [[nodiscard]] std::int64_t degree() const { return std::ssize(factors()); }
  /// The named sizes that it depends on.
  [[nodiscard]] FUSEGRAD_FUNC std::span<const Size> names() const;
  [[nodiscard]] FUSEGRAD_FUNC bool has_batch() const;

  /// The number that this is in one call. Throws if a name has no value, or if 64 bits cannot hold the number.
  [[nodiscard]] FUSEGRAD_FUNC std::int64_t at(const SizeValues& values) const;

  /// Whether this is known to hold wherever `other` is not 0. Only a fixed size is at most a fixed one.
  [[nodiscard]] bool at_most(Size other) const {
    return symbol_ == other.symbol_ || is_fixed() ? at_most_by_factor(other)
                                                  : !other.is_fixed() && is_dominated_by(other);
  }
  /// Whether this is known to hold for all values.
  [[nodiscard]] FUSEGRAD_FUNC bool never_exceeds(Size other) const;
  [[nodiscard]] bool divisible_by(Size other) const {
    return other.factor_ != 0 && factor_ % other.factor_ == 0 &&
           (factor_ == 0 || other.is_fixed() || has_factors_of(other));
  }

  friend bool operator==(Size a, Size b) {
    return a.factor_ == b.factor_ && (a.symbol_ == b.symbol_ || a.compare_symbols(b) == std::strong_ordering::equal);
  }
  friend std::strong_ordering operator<=>(Size a, Size b) {
    return a.factor_ != b.factor_ || a.symbol_ == b.symbol_ ? a.factor_ <=> b.factor_ : a.compare_symbols(b);
  }

 private:
  [[nodiscard]] bool at_most_by_factor(Size other) const {
    return factor_ <= other.factor_ || (symbol_ != other.symbol_ && never_exceeds(other));
  }
  [[nodiscard]] FUSEGRAD_FUNC bool is_dominated_by(Size other) const;
  [[nodiscard]] FUSEGRAD_FUNC bool has_factors_of(Size other) const;
  [[nodiscard]] FUSEGRAD_FUNC std::strong_ordering compare_symbols(Size other) const;

  std::int64_t factor_ = 0;
  const Symbol* symbol_ = nullptr;
};

/// A name, a product of symbols, or a sum that is divided and rounded down. Its text identifies it, since each shared
/// library may have an object of its own for that. None is ever freed, so that a size stays two plain words.
struct Symbol {
  std::string text;
  std::vector<Size> factors{};  ///< In order. Unless it is a product, only itself.
  std::vector<Size> names{};
  std::vector<Size> terms{};  ///< Of a sum. If it is divided, none is negative.
  std::int64_t divisor = 1;
  std::size_t hash = 0;  ///< Of the text.
};

/// These throw if 64 bits cannot hold a factor.
FUSEGRAD_FUNC Size operator*(Size a, Size b);
FUSEGRAD_FUNC Size operator+(Size a, Size b);
FUSEGRAD_FUNC Size operator-(Size a, Size b);
/// `a` must be divisible by `b`.
FUSEGRAD_FUNC Size operator/(Size a, Size b);
/// Rounds down. `divisor` must be positive.
FUSEGRAD_FUNC Size floor_div(Size a, std::int64_t divisor);
/// The product of the symbols that both have.
FUSEGRAD_FUNC Size common_symbols(Size a, Size b);

/// The run-time sizes of one call, or those that kernels are tuned for.
class SizeValues {
 public:
  using Entry = std::pair<Size, std::int64_t>;

  SizeValues() = default;
  SizeValues(std::int64_t batch) { set(Size::batch(), batch); }  // NOLINT(*-explicit-*): most steps have no other

  FUSEGRAD_FUNC void set(Size name, std::int64_t value);
  /// Null if the name has no value.
  [[nodiscard]] FUSEGRAD_FUNC const std::int64_t* find(Size name) const;
  /// 1 if there is none.
  [[nodiscard]] FUSEGRAD_FUNC std::int64_t batch() const;

  /// In the order of the names.
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  void clear() { entries_.clear(); }

  /// To tune for. The kernels must serve other values too, so `h/2` or `h - 3` then counts as at least 1.
  [[nodiscard]] SizeValues as_estimates() const {
    SizeValues estimates = *this;
    estimates.are_estimates_ = true;
    return estimates;
  }
  [[nodiscard]] bool are_estimates() const { return are_estimates_; }

  friend auto operator<=>(const SizeValues&, const SizeValues&) = default;

 private:
  std::vector<Entry> entries_;
  bool are_estimates_ = false;
};

/// A size for each axis, outermost first. Elements lie in row-major order.
using Dims = std::vector<Size>;

FUSEGRAD_FUNC Size element_count(std::span<const Size> dims);
/// The fixed shape that `dims` has in one call.
FUSEGRAD_FUNC Dims shape_at(const Dims& dims, const SizeValues& values);
/// Adds the names of a size to a sorted list, unless they are in it.
FUSEGRAD_FUNC void add_names(Size size, std::vector<Size>& names);

struct TensorType {
  Dims shape;
  ElementType element = ElementType::float32;

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

FUSEGRAD_FUNC Size byte_count(const TensorType& type);

FUSEGRAD_FUNC std::string to_string(Size size);                 ///< "784", "4*batch", "(h + 1)/2"
FUSEGRAD_FUNC std::string to_string(const Dims& dims);          ///< "[batch, 784]"
FUSEGRAD_FUNC std::string to_string(const TensorType& type);    ///< "float32[batch, 784]"
FUSEGRAD_FUNC std::string to_string(const SizeValues& values);  ///< "a batch of 32 and edges = 100"

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/core/size-inl.hpp>
#endif
