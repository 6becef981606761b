// The elementwise functions that derivative rules and the compiler themselves are written in.
#pragma once

#include <fusegrad/ir/node.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

enum class Arithmetic : std::uint8_t {
  add,
  subtract,
  multiply,
  divide,  ///< Integers round towards zero, and give 0 for a divisor of 0.
  negate,
  maximum,  ///< NaN wins, and a tie gives each side half the gradient.
  minimum,
  less,
  less_equal,
  equal,
  not_equal,
};

FUSEGRAD_FUNC const std::shared_ptr<const Elementwise>& definition_of(Arithmetic function);
/// The function that a reduction folds with.
FUSEGRAD_FUNC const std::shared_ptr<const Elementwise>& definition_of(Reduction kind);
FUSEGRAD_FUNC bool applies(const Node& node, Arithmetic function);
FUSEGRAD_FUNC Value map(Arithmetic function, std::vector<Value> operands);

inline Value operator+(const Value& a, const Value& b) { return map(Arithmetic::add, {a, b}); }
inline Value operator-(const Value& a, const Value& b) { return map(Arithmetic::subtract, {a, b}); }
inline Value operator*(const Value& a, const Value& b) { return map(Arithmetic::multiply, {a, b}); }
inline Value operator/(const Value& a, const Value& b) { return map(Arithmetic::divide, {a, b}); }
inline Value operator-(const Value& a) { return map(Arithmetic::negate, {a}); }
inline Value less(const Value& a, const Value& b) { return map(Arithmetic::less, {a, b}); }
inline Value equal(const Value& a, const Value& b) { return map(Arithmetic::equal, {a, b}); }

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/ir/arithmetic-inl.hpp>
#endif
