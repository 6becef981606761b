#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/key.hpp>
#include <support/expect.hpp>

namespace key_test {

namespace ir = fg::ir;
namespace op = fg::ir::op;

TEST_CASE("operations get one number exactly if all their attributes are equal") {
  using enum ir::Reduction;
  const std::vector<ir::Operation> distinct{op::Constant{0.0},
                                            op::Constant{-0.0},
                                            op::Constant{std::nan("")},
                                            op::Input{"ab"},
                                            op::Input{"a"},
                                            op::Slice{0, 1},
                                            op::Slice{1, 0},
                                            op::Flip{0},
                                            op::Concat{0},
                                            op::Reduce{sum, 0, 1},
                                            op::Reduce{max, 0, 1},
                                            op::Reduce{sum, 0, 1, 2},
                                            op::Transpose{{0, 2, 1}},
                                            op::Transpose{{1, 0, 2}},
                                            op::Gather{0},
                                            op::Gather{0, ir::Grain::coarse}};
  ir::Interner numbers;
  for (const bool is_first_round : {true, false}) {
    for (std::size_t i = 0; i < distinct.size(); ++i)
      CHECK(numbers.intern(ir::Key().add(distinct[i])) == std::pair(i, is_first_round));
  }
}

TEST_CASE("a node set keeps the order of insertion as it grows, and forgets what is erased") {
  std::vector<ir::Value> nodes;
  ir::NodeSet set;
  for (int i = 0; i < 1000; ++i) set.insert(nodes.emplace_back(ir::constant(0.0, {})).get());
  CHECK(std::ranges::equal(set, nodes, {}, {}, &ir::Value::get));
  for (std::size_t i = 0; i < nodes.size(); i += 3) set.erase(nodes[i].get());
  for (std::size_t i = 0; i < nodes.size(); ++i) REQUIRE(set.insert(nodes[i].get()).second == (i % 3 == 0));
  CHECK(set.size() == nodes.size());
}

}  // namespace key_test
