#include <algorithm>
#include <support/backends.hpp>

namespace {

struct Block {
  fg::nn::Linear<2, 2> dense;
  fg::State<Shape<>, int> calls;
  double rate = 0.5;
};

struct Net {
  std::array<Block, 2> blocks;
  std::vector<fg::Parameter<Shape<2>>> gains;
  std::string title = "net";
};

}  // namespace

BOOST_HANA_ADAPT_STRUCT(Block, dense, calls, rate);
BOOST_HANA_ADAPT_STRUCT(Net, blocks, gains, title);

namespace {

using Names = std::vector<std::string>;

Names names_of(const Net& net) {
  Names names;
  for (const fg::NamedValue& parameter : fg::parameters(net)) names.push_back(parameter.name);
  return names;
}

Reals weights(const Net& net, std::size_t block) { return values_of(net.blocks.at(block).dense.weight); }

}  // namespace

TEST_CASE("members are named by their paths") {
  Net net;
  net.gains.resize(1);
  CHECK(names_of(net) == Names{"blocks.0.dense.weight", "blocks.0.dense.bias", "blocks.1.dense.weight",
                               "blocks.1.dense.bias", "gains.0"});
  CHECK(net.blocks[1].calls.name() == "blocks.1.calls");
}

TEST_CASE("first values differ between layers and models, until they are reseeded") {
  const Net a;
  const Net b;
  CHECK(weights(a, 0) != weights(a, 1));
  CHECK(weights(a, 0) != weights(b, 0));
  a.blocks[0].dense.weight.set({1, 2, 3, 4});
  a.blocks[0].calls.set({9});
  fg::reseed(a, 7);
  fg::reseed(b, 7);
  CHECK(weights(a, 0) == weights(b, 0));
  CHECK(weights(a, 0) != weights(a, 1));
  CHECK(a.blocks[0].calls.item() == 0);
  fg::reseed(b, 8);
  CHECK(weights(a, 0) != weights(b, 0));
}

TEST_CASE("a linear layer starts uniform within one over the root of its inputs") {
  const fg::nn::Linear<fg::dim<"features">, 500> layer{fg::dim<"features"> = 16};
  CHECK(layer.weight.shape() == fg::Dims{500, 16});
  for (const Reals& values : {values_of(layer.weight), values_of(layer.bias)}) {
    const auto [low, high] = std::ranges::minmax(values);
    expect_close({low, high}, {-0.245, 0.245}, {0, 0.005});
  }
}

TEST_CASE("a clone is apart, a tie is the same, and a copy is neither") {
  static_assert(!std::is_copy_constructible_v<Block> && !std::is_copy_assignable_v<Block>);
  Net net;
  net.gains.resize(1);
  net.title = "mine";
  net.blocks[1].dense = fg::tie(net.blocks[0].dense);
  CHECK(names_of(net) == Names{"blocks.0.dense.weight", "blocks.0.dense.bias", "gains.0"});

  net.blocks[0].dense.weight.set({1, 2, 3, 4});
  const Net copy = fg::clone(net);
  CHECK(copy.title == "mine");
  CHECK(names_of(copy) == names_of(net));
  CHECK(weights(copy, 1) == Reals{1, 2, 3, 4});
  copy.blocks[0].dense.weight.set({5, 6, 7, 8});
  CHECK(weights(copy, 1) == Reals{5, 6, 7, 8});
  CHECK(weights(net, 1) == Reals{1, 2, 3, 4});
}

TEST_CASE("wrong values for state are refused, and change nothing") {
  const Given<2> x{1, 2};
  x.set_name("x");
  expect_error(fg::ErrorCode::shape_mismatch, {"\"x\"", "3 elements", "[2]"}, [&] { x.set({1, 2, 3}); });
  CHECK(values_of(x) == Reals{1, 2});
  expect_error(fg::ErrorCode::shape_mismatch, {"1 elements", "[2]"}, [] { Given<2>{1}; });
  expect_error(fg::ErrorCode::invalid_option, {"uniform", "2 to 1"}, [] { fg::init::uniform(2, 1); });
  expect_error(fg::ErrorCode::invalid_option, {"normal", "-1"}, [] { fg::init::normal(0, -1); });
}
