#include <cstring>
#include <fusegrad/runtime/printing.hpp>
#include <list>
#include <numeric>
#include <ranges>
#include <sstream>
#include <support/expect.hpp>

#include "plans.hpp"

using namespace plans;
using support::expect_error;
using Code = fg::ErrorCode;

TEST_CASE("arrays take any range and give it back") {
  const fg::Device device = fg::Device::best();
  const fg::Array<float> converted(device, std::list<int>{1, 2, 3, 4}, fg::Dims{2, 2});
  CHECK(converted.type() == fg::TensorType{{2, 2}});
  CHECK(converted.to_vector() == Floats{1, 2, 3, 4});
  CHECK(fg::Array(device, std::views::iota(0, 3)).to_vector() == std::vector{0, 1, 2});
  CHECK(fg::Array(device, std::vector{true, false}).to_vector() == std::vector{true, false});
  CHECK(fg::Array<double>(device, {0.1}).item() == 0.1);
  CHECK(fg::Array<int>::zeros(device, {3}).to_vector() == std::vector{0, 0, 0});
}

TEST_CASE("an empty array has no buffer") {
  const fg::Device device = fg::Device::best();
  const std::int64_t before = device.usage().allocations;
  const auto empty = fg::Array<float>::zeros(device, {0, 3});
  CHECK(empty.rows(0, 0).to_vector().empty());
  CHECK(empty.download().bytes().empty());
  CHECK(device.usage().allocations == before);
}

TEST_CASE("rows are views where they are aligned, and copies elsewhere") {
  const fg::Device device = fg::Device::best();
  const auto aligned = static_cast<int>(device.alignment() / 8);
  const fg::Array<int> pairs(device, std::views::iota(0, 6 * aligned), fg::Dims{std::int64_t{3} * aligned, 2});
  const std::int64_t before = device.usage().allocations;
  CHECK(pairs.rows(aligned, aligned + 1).rows(aligned, 1).to_vector() == std::vector{4 * aligned, 4 * aligned + 1});
  CHECK(device.usage().allocations == before);
  CHECK(pairs.rows(1, 2).to_vector() == std::vector{2, 3, 4, 5});
}

TEST_CASE("arrays give their memory back") {
  const fg::Device device = fg::Device::best();
  const std::int64_t before = device.usage().bytes;
  {
    const auto view = fg::Array<float>::zeros(device, {10}).reshape({2, 5});
    CHECK(device.usage().bytes == before + 40);
  }
  CHECK(device.usage().bytes == before);
}

TEST_CASE("misused arrays name the sizes") {
  const fg::Device device = fg::Device::best();
  const fg::Array<float> four(device, {1, 2, 3, 4});
  expect_error(Code::shape_mismatch, {"[2, 3]", "6", "given 4"}, [&] { fg::Array(device, Floats(4), fg::Dims{2, 3}); });
  expect_error(Code::shape_mismatch, {"[-1]"}, [&] { fg::Array<float>::zeros(device, {-1}); });
  expect_error(Code::buffer_operation, {"4398046511104 bytes"}, [&] { fg::Array<float>::zeros(device, {1LL << 40}); });
  expect_error(Code::shape_mismatch, {"item", "4 elements"}, [&] { return four.item(); });
  expect_error(Code::type_mismatch, {"float32[4]", "int32"}, [&] { return fg::Array<int>(fg::AnyArray(four)); });
  expect_error(Code::shape_mismatch, {"[4]", "[3]"}, [&] { return four.reshape({3}); });
  expect_error(Code::out_of_range, {"2 rows from row 3", "[4]"}, [&] { return four.rows(3, 2); });
  expect_error(Code::out_of_range, {"20 bytes"}, [&] { return four.view(0, {{5}}); });
  expect_error(Code::invalid_option, {"offset 4"}, [&] { return four.view(4, {{1}}); });
}

TEST_CASE("arrays print in brackets, and large ones by their ends") {
  const fg::Device device = fg::Device::best();
  const auto text = [](const auto& array) { return (std::ostringstream() << array).str(); };
  CHECK(text(fg::Array<double>(device, {0.5}, fg::Dims{})) == "0.5");
  CHECK(text(fg::Array<std::uint8_t>(device, {65, 2, 3, 4}, fg::Dims{2, 2})) == "[[65, 2],\n [3, 4]]");
  CHECK(text(fg::Array<float>::zeros(device, {0, 3})) == "[]");
  std::vector<int> many(2000);
  std::iota(many.begin(), many.end(), 0);
  CHECK(text(fg::Array(device, many, fg::Dims{2, 1000})) ==
        "[[0, 1, 2, ..., 997, 998, 999],\n [1000, 1001, 1002, ..., 1997, 1998, 1999]]");
}
