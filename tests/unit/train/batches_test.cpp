#include <algorithm>
#include <fusegrad/train/dataset.hpp>
#include <fusegrad/train/detail/batches.hpp>
#include <ranges>
#include <support/expect.hpp>

namespace {

/// Rows (i, -i) with the label i % 256, as a byte.
fg::Dataset labelled_pairs(int rows, const fg::DatasetOptions& options = {}) {
  std::vector<int> pairs;
  std::vector<std::uint8_t> labels;
  for (int i = 0; i < rows; ++i) {
    pairs.insert(pairs.end(), {i, -i});
    labels.push_back(static_cast<std::uint8_t>(i));
  }
  return fg::Dataset(fg::Device::best(), options)
      .add("pair", fg::HostArray::of(pairs, {rows, 2}))
      .add("label", fg::HostArray::of(labels, {rows}));
}

/// The rows in the order that one epoch visits them. Checks that each arrives whole.
std::vector<int> order_of(const fg::Dataset& data, std::int64_t batch, std::optional<std::uint64_t> key,
                          std::int64_t first = 0) {
  const std::vector<fg::plan::Port> inputs{{"label", {{fg::Size::batch()}, fg::ElementType::int32}},
                                           {"pair", {{fg::Size::batch(), 2}, fg::ElementType::int32}}};
  const auto values = [](const fg::Binding& binding) {
    return fg::Array<int>(fg::AnyArray(std::get<1>(binding.value))).to_vector();
  };
  std::vector<int> order;
  bool whole = true;
  data.batches(inputs, batch)->for_each(key, first, [&](std::span<const fg::Binding> bindings, std::int64_t rows) {
    const std::vector<int> labels = values(bindings[0]);
    const std::vector<int> pairs = values(bindings[1]);
    whole = whole && std::ssize(labels) == rows;
    for (std::size_t i = 0; i < labels.size(); ++i) {
      order.push_back(pairs[2 * i]);
      whole = whole && pairs[2 * i + 1] == -order.back() && labels[i] == order.back() % 256;
    }
    return true;
  });
  CHECK(whole);
  return order;
}

}  // namespace

TEST_CASE("an epoch visits every row once") {
  for (const auto& [rows, batch] : {std::pair(1, 1), {5, 2}, {256, 4}, {1009, 7}}) {
    CAPTURE(rows);
    const fg::Dataset data = labelled_pairs(rows);
    CHECK(std::ranges::equal(order_of(data, batch, std::nullopt), std::views::iota(0, rows)));
    CHECK(std::ranges::is_permutation(order_of(data, batch, 1), std::views::iota(0, rows)));
  }
}

TEST_CASE("16-bit reals are copied, and never converted") {
  const fg::Device device = fg::Device::best();
  const auto data = fg::Dataset(device).add("x", fg::Array<fg::Float16>(device, std::vector{1.5F, -2.0F}));
  std::vector<fg::plan::Port> inputs{{"x", {{fg::Size::batch()}, fg::ElementType::float16}}};
  std::vector<float> seen;
  data.batches(inputs, 1)->for_each({}, 0, [&](std::span<const fg::Binding> bindings, std::int64_t) {
    seen.push_back(fg::Array<fg::Float16>(fg::AnyArray(std::get<1>(bindings[0].value))).item());
    return true;
  });
  CHECK(seen == std::vector{1.5F, -2.0F});
  inputs[0].type.element = fg::ElementType::float32;
  support::expect_error(fg::ErrorCode::type_mismatch, {"float16"}, [&] { static_cast<void>(data.batches(inputs, 1)); });
}

TEST_CASE("a column's axes may be merged or split for its input, but not reordered") {
  const auto feed = [](const fg::Dims& column, fg::Dims input) {
    const std::vector<float> row(static_cast<std::size_t>(fg::element_count(column).factor()));
    input.insert(input.begin(), fg::Size::batch());
    const std::vector<fg::plan::Port> inputs{{"x", {input, fg::ElementType::float32}}};
    return fg::Dataset(fg::Device::best()).add("x", row, column).batches(inputs, 1);
  };
  using Rows = std::vector<std::pair<fg::Dims, fg::Dims>>;
  for (const auto& [column, input] :
       Rows{{{4, 6}, {24}}, {{24}, {2, 3, 4}}, {{4, 6, 1}, {1, 4, 6}}, {{2, 3, 4}, {6, 2, 2}}}) {
    CHECK(feed(column, input) != nullptr);
  }
  for (const auto& rows : Rows{{{2, 2, 3}, {3, 2, 2}}, {{2, 2, 4}, {4, 2, 2}}, {{2, 2, 3}, {3, 4}}, {{2, 6}, {4, 3}}}) {
    support::expect_error(fg::ErrorCode::shape_mismatch, {"column \"x\"", "transpose"},
                          [&] { return feed(rows.first, rows.second); });
  }
}

TEST_CASE("the key alone picks the order, and the order is well mixed") {
  const fg::Dataset data = labelled_pairs(1009);
  const std::vector<int> order = order_of(data, 7, 1);
  CHECK(order != order_of(data, 7, 2));
  CHECK(order == order_of(data, 1009, 1));

  // In a random order, each of these counts has a mean of about 504 and 252, and a deviation below 10.
  int ascents = 0;
  for (std::size_t i = 1; i < order.size(); ++i) ascents += order[i - 1] < order[i] ? 1 : 0;
  const auto stayed_low = std::count_if(order.begin(), order.begin() + 504, [](int row) { return row < 504; });
  CHECK(std::abs(ascents - 504) < 40);
  CHECK(std::abs(stayed_low - 252) < 40);
}

TEST_CASE("the order is the one that checkpoints count on, from any batch on and wherever the columns live") {
  const std::uint64_t key = fg::detail::shuffle_key(0, 1);
  const std::vector<int> order = order_of(labelled_pairs(1009), 7, key);
  CHECK(std::vector(order.begin(), order.begin() + 6) == std::vector{831, 232, 115, 237, 63, 245});

  const fg::Dataset mixed = labelled_pairs(1009, {.device_bytes = 2000});
  CHECK((mixed.columns()[0].host && mixed.columns()[1].array));
  CHECK(order_of(mixed, 7, key) == order);
  for (const int first : {7, 448, 455, 1008}) {
    CHECK(order_of(mixed, 7, key, first) == std::vector(order.begin() + first, order.end()));
  }
}

TEST_CASE("a split puts each row in one part") {
  const fg::Dataset data = labelled_pairs(50);
  const auto [kept, held] = data.split(0.2, {.seed = 3});
  std::vector<int> both = order_of(held, 4, {});
  CHECK(both.size() == 10);
  CHECK(both != order_of(data.split(0.2).second, 4, {}));
  std::ranges::copy(order_of(kept, 4, {}), std::back_inserter(both));
  CHECK(std::ranges::is_permutation(both, std::views::iota(0, 50)));
  CHECK(order_of(data.split(0.05, {.shuffle = false}).second, 4, {}) == std::vector{47, 48, 49});

  for (const double share : {0.0, 0.001, 0.999, 20.0, double{support::not_a_number}}) {
    support::expect_error(fg::ErrorCode::invalid_option, {"of 50 rows"}, [&] { return data.split(share); });
  }
  support::expect_error(fg::ErrorCode::out_of_range, {"row 50"},
                        [&] { return data.subset(std::vector<std::int64_t>{50}); });
}
