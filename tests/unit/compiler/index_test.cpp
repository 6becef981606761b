#include <doctest/doctest.h>

#include <fusegrad/compiler/tile/index.hpp>

namespace {

using fusegrad::Dims;
using fusegrad::Size;
using fusegrad::compiler::along;
using fusegrad::compiler::Axis;
using fusegrad::compiler::Index;
using fusegrad::compiler::Stride;

}  // namespace

TEST_CASE("splitting a position into coordinates and joining them again gives the position") {
  for (const Dims& shape : {Dims{5, 3, 7}, Dims{Size::batch(), 1, 4, 6}, Dims{3, Size::batch(), 2}}) {
    const Index flat = along(Axis::n, element_count(shape));
    CHECK(to_string(flatten(unflatten(flat, shape), shape)) == "n");
  }
}

TEST_CASE("quotients and remainders use what is known of the ranges") {
  const Index row = along(Axis::m, Size::batch());
  const Index flat = row * 12 + along(Axis::n, 12);
  CHECK(to_string(flat / 12) == "m");
  CHECK(to_string(flat % 12) == "n");
  CHECK(to_string(flat / 4) == "m * 3 + (n / 4)");
  CHECK(to_string(flat / 36) == "(m / 3)");
  CHECK(to_string(flat % 24) == "(m % 2) * 12 + n");
  CHECK(to_string(flat / 5) == "((m * 12 + n) / 5)");
}

TEST_CASE("a run is contiguous only where no division cuts through it") {
  const Index column = along(Axis::n, 1200);
  CHECK(stride_of(column % 12, {Axis::n, 4}) == Stride::contiguous);
  CHECK(stride_of(column / 12, {Axis::n, 4}) == Stride::uniform);
  CHECK(stride_of(column % 12, {Axis::n, 8}) == Stride::scattered);
  CHECK(stride_of((column + Index{.offset = 1}) % 12, {Axis::n, 4}) == Stride::scattered);
  CHECK(stride_of(column * 2, {Axis::n, 4}) == Stride::scattered);
  CHECK(is_aligned(along(Axis::m, 9) * 12 + column, {Axis::n, 4}));
  CHECK_FALSE(is_aligned(along(Axis::m, 9) * 10 + column, {Axis::n, 4}));
}
