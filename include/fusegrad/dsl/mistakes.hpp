// Calls that other libraries accept, each answered by one sentence instead of a list of overloads.
#pragma once

#include <concepts>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <initializer_list>

namespace fusegrad::inline FUSEGRAD_ABI {

// They return a tensor that fits everywhere, so that one mistake gives one error. A macro, because the message of a
// `static_assert` must be a literal.
#define FUSEGRAD_MISTAKE(function, Second, message)                        \
  template <Expression X, Second Y, Operand... More>                       \
  AnyTensor<ElementOf<X>> function(const X& x, const Y&, const More&...) { \
    static_assert(detail::never<X>, #function ": " message);               \
    return detail::erase(x);                                               \
  }
#define FUSEGRAD_AXIS_MISTAKE(function) \
  FUSEGRAD_MISTAKE(function, std::integral, "the axis is a template argument, as in " #function "<1>(x)")

FUSEGRAD_AXIS_MISTAKE(sum)
FUSEGRAD_AXIS_MISTAKE(prod)
FUSEGRAD_AXIS_MISTAKE(mean)
FUSEGRAD_AXIS_MISTAKE(var)
FUSEGRAD_AXIS_MISTAKE(std_dev)
FUSEGRAD_AXIS_MISTAKE(median)
FUSEGRAD_AXIS_MISTAKE(logsumexp)
FUSEGRAD_AXIS_MISTAKE(argmax)
FUSEGRAD_AXIS_MISTAKE(argmin)
FUSEGRAD_AXIS_MISTAKE(any)
FUSEGRAD_AXIS_MISTAKE(all)
FUSEGRAD_AXIS_MISTAKE(cumsum)
FUSEGRAD_AXIS_MISTAKE(cumprod)
FUSEGRAD_AXIS_MISTAKE(sort)
FUSEGRAD_AXIS_MISTAKE(argsort)
FUSEGRAD_AXIS_MISTAKE(softmax)
FUSEGRAD_AXIS_MISTAKE(log_softmax)
FUSEGRAD_AXIS_MISTAKE(squeeze)
FUSEGRAD_AXIS_MISTAKE(unsqueeze)
FUSEGRAD_AXIS_MISTAKE(flip)
FUSEGRAD_MISTAKE(max, Operand, "write max<1>(x) to reduce an axis, or maximum(a, b) for the larger of two")
FUSEGRAD_MISTAKE(min, Operand, "write min<1>(x) to reduce an axis, or minimum(a, b) for the smaller of two")
FUSEGRAD_MISTAKE(topk, std::integral, "k and the axis are template arguments, as in topk<5, 1>(x)")
FUSEGRAD_MISTAKE(one_hot, std::integral, "the number of classes is a template argument, as in one_hot<10>(labels)")
FUSEGRAD_MISTAKE(transpose, std::integral, "the order of all axes is a template argument, as in transpose<1, 0, 2>(x)")
FUSEGRAD_MISTAKE(slice, std::integral, "the range is a template argument, as in slice<axis, start, stop>(x)")
FUSEGRAD_MISTAKE(reshape, std::integral, "the shape is a template argument, as in reshape<Shape<2, 3>>(x)")
FUSEGRAD_MISTAKE(concat, Expression, "name the axis, as in concat<1>(a, b)")
FUSEGRAD_MISTAKE(dropout, std::floating_point,
                 "it needs a generator, as in dropout(x, generator, 0.5), or use nn::Dropout")

#undef FUSEGRAD_AXIS_MISTAKE
#undef FUSEGRAD_MISTAKE

template <Expression X>
AnyTensor<ElementOf<X>> reshape(const X& x, std::initializer_list<int> /*sizes*/) {
  return reshape(x, 0);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
