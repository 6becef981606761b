#include <support/backends.hpp>

using fg::dim;
using fg::dyn;
using fg::ErrorCode;

namespace {

template <fg::ShapeType Want, fg::Expression X>
void expect_shape(const X& x, const std::string& sizes) {
  static_assert(std::same_as<fg::ShapeOf<X>, Want>);
  CHECK(fg::to_string(x.shape()) == sizes);
}

template <int steps>
auto residual(const fg::Expression auto& x) {
  if constexpr (steps == 0) {
    return x;
  } else {
    return residual<steps - 1>(x + fg::relu(x));
  }
}

}  // namespace

TEST_CASE("types and nodes agree on every shape") {
  const fg::Input<"x", Shape<dyn, 4UL, dim<"n">>> x{dim<"n"> = 5};
  const fg::Input<"w", Shape<dim<"n">, 2>> w{dim<"n"> = 5};
  expect_shape<Shape<dyn, 4, dim<"n">>>(x + fg::full<Shape<4, 1>>(1), "[batch, 4, 5]");
  expect_shape<Shape<dyn, 4, 2>>(fg::matmul(x, w), "[batch, 4, 2]");
  expect_shape<Shape<dyn, dim<"n">>>(fg::matmul(fg::iota<4, float>(), x), "[batch, 5]");
  expect_shape<Shape<4>>(fg::sum<0, -1>(x), "[4]");
  expect_shape<Shape<1, 1, 1>>(fg::max(x, fg::keep_dims), "[1, 1, 1]");
  expect_shape<Shape<dim<"n">, dyn, 4>>(fg::transpose<-1, 0, 1>(x), "[5, batch, 4]");
  expect_shape<Shape<dyn, 2, 2, dim<"n">>>(fg::reshape<Shape<dyn, 2, 2, dim<"n">>>(x), "[batch, 2, 2, 5]");
  expect_shape<Shape<dyn, dim<"m">>>(fg::reshape<Shape<dyn, dim<"m">>>(x, dim<"m"> = 20), "[batch, 20]");
  expect_shape<Shape<dyn, 7, dim<"n">>>(fg::concat<1>(x, std::get<1>(fg::split<1, 1>(x))), "[batch, 7, 5]");
  expect_shape<Shape<3, dim<"n">, 2>>(fg::broadcast_to<Shape<3, dim<"n">, 2>>(w), "[3, 5, 2]");
}

TEST_CASE("a type names a small tree, and stays small however deep the expression") {
  const fg::Input<"a", Shape<2, 2>> a;
  const fg::Input<"b", Shape<2, 2>> b;
  static_assert(!std::same_as<decltype(a + b), decltype(b + a)>);
  static_assert(!std::same_as<decltype(fg::sum<0>(a)), decltype(fg::sum<1>(a))>);
  const auto deep = residual<96>(a);
  static_assert(decltype(deep)::nodes <= 8 && sizeof(deep) == sizeof(a));
  CHECK(fg::ir::topological_order(fg::graph_of(deep)).size() == 1 + (2 * 96));
}

TEST_CASE("a named size needs one value") {
  using Row = fg::Input<"x", Shape<dim<"n">>>;
  expect_error(ErrorCode::invalid_option, {"dim<\"n\">", "no value"}, [] { Row(); });
  expect_error(ErrorCode::invalid_option, {"dim<\"n\">", "-2"}, [] { Row(dim<"n"> = -2); });
  expect_error(ErrorCode::shape_mismatch, {"dim<\"n\"> is both 3 and 1"},
               [] { Row(dim<"n"> = 3) + Row(dim<"n"> = 1); });
  expect_error(ErrorCode::shape_mismatch, {"[3] to [4]"}, [] { fg::reshape<Shape<4>>(Row(dim<"n"> = 3)); });
}

TEST_CASE("a shape that the type leaves open is checked at run time") {
  const fg::AnyTensor<float> any = fg::full<Shape<2, 3>>(1);
  expect_shape<Shape<3>>(fg::Tensor<Shape<3>>(fg::sum<0>(any)), "[3]");
  expect_error(ErrorCode::shape_mismatch, {"[2, 3]", "[3, 2]"}, [&] { fg::Tensor<Shape<3, 2>>{any}; });
  expect_error(ErrorCode::shape_mismatch, {"sum: [2, 3] has no axis -3"}, [&] { fg::sum<-3>(any); });
  expect_error(ErrorCode::target_mismatch, {"mse", "[2, 3]", "[3]"}, [&] { fg::mse(any, fg::sum<0>(any)); });
  expect_error(ErrorCode::target_mismatch, {"cross_entropy", "[2, 3]", "[3]"},
               [&] { fg::cross_entropy(any, fg::iota<3>()); });
}
