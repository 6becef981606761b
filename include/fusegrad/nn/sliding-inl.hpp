#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/sliding.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

FUSEGRAD_FUNC void require_positions(std::string_view operation, const Value& x, std::size_t axes) {
  const std::string_view positions = axes == 1 ? "length" : axes == 2 ? "height, width" : "depth, height, width";
  require_layout(x->rank() == 2 + axes && x->shape()[1].is_fixed(), operation, x,
                 fmt::format("[batch, channels, {}]", positions));
}

FUSEGRAD_FUNC void require_image(std::string_view operation, const Value& x, std::size_t axes) {
  require_positions(operation, x, axes);
  require_layout(std::ranges::count(std::span(x->shape()).subspan(2), 0) == 0, operation, x,
                 "an image that has elements");
}

FUSEGRAD_FUNC Value windows(Value x, std::size_t first, std::span<const Slide> slides, double padding) {
  // All padding comes first, so that nothing but views lies between the windows and what reads them.
  for (std::size_t i = 0; i < slides.size(); ++i) x = ir::pad(x, first + i, slides[i].before, slides[i].after, padding);
  for (std::size_t i = 0; i < slides.size(); ++i) {
    const Value cut = ir::window(x, {first + i, slides[i].stride, slides[i].dilation}, slides[i].taps);
    x = move_axis(cut, first + i + 1, first + slides.size() + i);
  }
  return x;
}

FUSEGRAD_FUNC Value interleave(Value x, std::size_t first, std::span<const Phases> phases,
                               std::span<const Size> lengths) {
  for (std::size_t i = 0; i < phases.size(); ++i) x = ir::merge_axes(x, first + i);
  for (std::size_t i = 0; i < phases.size(); ++i) x = ir::slice(x, first + i, phases[i].skipped, lengths[i]);
  return x;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
