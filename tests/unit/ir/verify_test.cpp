#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/verify.hpp>
#include <support/expect.hpp>

namespace verify_test {

namespace ir = fg::ir;

TEST_CASE("a node passes the verifier as it was built, and fails with another shape, element type or operand count") {
  const ir::Value x = ir::input("x", {{4, 6}});
  const ir::Value at = ir::input("at", {{4, 6}, fg::ElementType::int32});
  for (const ir::Value& node :
       {x + x, ir::less(x, x), ir::select(ir::less(x, x), x, x), ir::reshape(x, {24}), ir::transpose(x), ir::flip(x, 0),
        ir::broadcast(ir::slice(x, 1, 0, 1), {4, 9}), ir::slice(x, 1, 2, 3), ir::window(x, {1, 1, 1}, 2),
        ir::concat({x, x}, 1), ir::reduce(ir::Reduction::sum, x, {1}), ir::matmul(x, ir::transpose(x)),
        ir::cumsum(x, 1), ir::gather(x, at, 1), ir::scatter(ir::Reduction::sum, at, x, 1, 3)}) {
    INFO(ir::to_string(node->operation));
    CHECK(ir::broken_rule(*node).empty());
    fg::Dims taller = node->shape();
    taller[0] = taller[0].factor() + 1;
    CHECK(ir::broken_rule(*ir::make(node->operation, node->operands, {taller, node->element()})) ==
          "has a shape that does not follow from its operands");
    CHECK(ir::broken_rule(*ir::make(node->operation, node->operands, {node->shape(), fg::ElementType::int64})) ==
          "has operands of the wrong element type");
    CHECK(ir::broken_rule(*ir::make(node->operation, {}, node->type)) == "has the wrong number of operands");
  }
}

}  // namespace verify_test
