#include <support/files.hpp>

TEST_CASE("a host array changes its element type only where the values survive") {
  const auto one = [](auto value) { return fg::HostArray::of(std::vector{value}, {1}); };
  CHECK(one(0.1).as<float>() == one(0.1F));
  CHECK(one(std::int64_t{-7}).as<int>() == one(-7));
  CHECK(one(INT64_MAX).as<std::int64_t>() == one(INT64_MAX));
  CHECK(one(support::inf).as<fg::Float16>().as<float>() == one(support::inf));

  const auto refused = [](const std::invocable auto& action) {
    support::expect_error(fg::ErrorCode::out_of_range, {"element 0", "is no value of"}, action);
  };
  refused([&] { return one(2.5).as<int>(); });
  refused([&] { return one(std::int64_t{1} << 31).as<int>(); });
  refused([&] { return one(-1).as<std::uint8_t>(); });
  refused([&] { return one(2).as<bool>(); });
  refused([&] { return one(support::not_a_number).as<int>(); });
  refused([&] { return one(1e5F).as<fg::Float16>(); });
  refused([&] { return one(5e9).to_vector<int>(); });
  refused([&] { return one(std::int64_t{5'000'000'000}).to_vector<int>(); });
  refused([&] { return one(support::not_a_number).to_vector<int>(); });
  refused([&] { return one(1e39).to_vector<float>(); });
}

TEST_CASE("the values of a host array fill its shape") {
  support::expect_error(fg::ErrorCode::shape_mismatch, {"2 values", "int32[3]"},
                        [] { fg::HostArray::of(std::vector{1, 2}, {3}); });
}
