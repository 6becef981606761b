// The normal form of sizes: one object for each symbol, and sums as lists of unlike terms. Only size-inl.hpp includes
// this file.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <fusegrad/core/size.hpp>
#include <iterator>
#include <map>
#include <mutex>
#include <numeric>

namespace fusegrad::inline FUSEGRAD_ABI::detail::symbols {

/// The symbol with this one's text. It fills in the names, and the factors of all but a product.
inline Size intern(Symbol symbol) {
  static std::mutex mutex;
  static auto* const table = new std::map<std::string, Symbol>();  // sizes in static objects outlive any destructor
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = table->try_emplace(symbol.text, symbol);
  Symbol& own = entry->second;
  const Size size(1, &own);
  if (!is_new) return size;
  for (const Size part : own.terms.empty() ? own.factors : own.terms) add_names(part, own.names);
  own.hash = std::hash<std::string>()(own.text);
  if (own.names.empty()) own.names = {size};
  if (own.factors.empty()) own.factors = {size};
  return size;
}

/// As an operand of a product or a quotient.
inline std::string bracketed(Size size) {
  return size.symbol()->terms.empty() ? size.symbol()->text : "(" + size.symbol()->text + ")";
}

/// `factors` are sorted.
inline Size product_of(std::vector<Size> factors) {
  if (factors.size() < 2) return factors.empty() ? 1 : factors.front();
  std::string text;
  for (const Size factor : factors) text += (text.empty() ? "" : "*") + bracketed(factor);
  return intern({.text = std::move(text), .factors = std::move(factors)});
}

inline std::int64_t floor_of(std::int64_t a, std::int64_t b) { return (a / b) - (a % b < 0 ? 1 : 0); }

class Sum {
 public:
  /// Opens a size that is a multiple of a sum.
  Sum& add(Size size, std::int64_t times = 1) {
    size = size * times;
    if (const Symbol* symbol = size.symbol(); symbol != nullptr && !symbol->terms.empty() && symbol->divisor == 1) {
      for (const Size term : symbol->terms) add(term, size.factor());
      return *this;
    }
    const auto like = std::ranges::find(terms_, size.unit(), &Size::unit);
    if (like == terms_.end()) {
      terms_.push_back(size);
    } else {
      *like = {(Size(like->factor()) + size.factor()).factor(), size.symbol()};
    }
    std::erase(terms_, 0);
    return *this;
  }

  [[nodiscard]] const std::vector<Size>& terms() const { return terms_; }

  /// With all that the terms have in common in front.
  [[nodiscard]] Size size() const {
    if (terms_.size() < 2) return terms_.empty() ? 0 : terms_.front();
    Size common = std::accumulate(terms_.begin(), terms_.end(), terms_.front(), common_symbols);
    common = common * common_factor(terms_, 0);
    if (common == 1) return intern({.text = text(), .terms = sorted()});
    Sum rest;
    for (const Size term : terms_) rest.add(term / common);
    return common * rest.size();
  }

  /// Whole multiples of the divisor leave the quotient, and a quotient of a quotient is one.
  [[nodiscard]] Size divided(std::int64_t divisor) const {
    Sum whole;
    Sum left;
    std::int64_t offset = 0;
    for (const Size term : terms_) {
      const std::int64_t times = floor_of(term.factor(), divisor);
      const std::int64_t over = term.factor() - (times * divisor);
      whole.add(term.unit(), times);
      term.is_fixed() ? void(offset = over) : void(left.add(term.unit(), over));
    }
    if (left.terms_.empty()) return whole.size();
    if (const std::int64_t common = common_factor(left.terms_, divisor); common > 1)
      return whole.add(floor_div((left.size() / common) + (offset / common), divisor / common)).size();
    if (const Symbol& inner = *left.terms_.front().symbol(); left.size() == Size(1, &inner) && inner.divisor > 1)
      return whole.add(numerator_of(inner).add(offset, inner.divisor).divided((Size(divisor) * inner.divisor).factor()))
          .size();
    left.add(offset);
    const std::string numerator = left.terms_.size() > 1 ? "(" + left.text() + ")" : left.text();
    return whole
        .add(intern({.text = numerator + "/" + std::to_string(divisor), .terms = left.sorted(), .divisor = divisor}))
        .size();
  }

  /// Whether that is known for all values. A quotient that is taken away is at most its exact value.
  [[nodiscard]] bool is_never_negative() const {
    const auto negative = std::ranges::find_if(terms_, [](Size term) { return term.factor() < 0 && !term.is_fixed(); });
    if (negative == terms_.end()) return std::ranges::all_of(terms_, [](Size term) { return term.factor() > 0; });
    const Symbol& symbol = *negative->symbol();
    if (symbol.divisor == 1 || negative->factor() % symbol.divisor != 0) return false;
    return Sum(*this)
        .add(*negative, -1)
        .add(numerator_of(symbol).size(), negative->factor() / symbol.divisor)
        .is_never_negative();
  }

 private:
  static Sum numerator_of(const Symbol& quotient) {
    Sum sum;
    sum.terms_ = quotient.terms;
    return sum;
  }

  static std::int64_t common_factor(std::span<const Size> terms, std::int64_t first) {
    for (const Size term : terms) first = std::gcd(first, term.factor());
    return first;
  }

  /// What is added comes before what is taken away, and symbols before a number.
  [[nodiscard]] std::vector<Size> sorted() const {
    std::vector<Size> terms = terms_;
    std::ranges::sort(terms, {}, [](Size term) { return std::tuple(term.factor() < 0, term.is_fixed(), term.unit()); });
    return terms;
  }

  [[nodiscard]] std::string text() const {
    std::string text;
    for (const Size term : sorted()) {
      const char* const sign = term.factor() < 0 ? " - " : " + ";
      text += text.empty() ? to_string(term) : sign + to_string(Size(std::abs(term.factor()), term.symbol()));
    }
    return text;
  }

  std::vector<Size> terms_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::symbols
