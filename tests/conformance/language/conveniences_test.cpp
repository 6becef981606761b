#include <fusegrad/train/weights.hpp>
#include <support/backends.hpp>

namespace conveniences {

using enum fg::ErrorCode;

struct Labelled {
  BOOST_HANA_DEFINE_STRUCT(Labelled, (fg::Parameter<Shape<2>, float, "gain">, a),
                           (fg::Parameter<Shape<2>, float, "shift">, b));
};

TEST_CASE("a label gives a parameter an id type and a name of its own") {
  const Labelled model;
  static_assert(!std::is_convertible_v<decltype(fg::gradient_id(model.a)), decltype(fg::gradient_id(model.b))>);
  CHECK(fg::parameters(model).front().name == "gain");
  CHECK(fg::parameters(fg::clone(model)).back().name == "shift");
  const fg::State<Shape<2>, float, "speed"> speed;
  expect_error(shape_mismatch, {"speed"}, [&] { speed.set({1, 2, 3}); });
}

TEST_CASE("constants and parameters come from lists and vectors") {
  const std::vector values{1.0, 2.0, 3.0};
  const fg::Parameter<Shape<3>> w(values);
  expect({{w * fg::constant<Shape<3>>(values), {1, 4, 9}}, {fg::constant<Shape<2, 1>, int>({7, 8}) + 1, {8, 9}}});
  expect_error(shape_mismatch, {"3", "2"}, [&] { fg::constant<Shape<2>>(values); });
}

TEST_CASE("a Tensor has compound assignments") {
  const Given<2> x{2, 4};
  fg::Tensor<Shape<2>> y = x;
  y += x;
  y *= 3;
  y -= fg::sum(x);
  y /= x;
  expect({{y, {3, 4.5}}, {x, {2, 4}}});
}

TEST_CASE("a loop's state may hold plain numbers") {
  const fg::State<Shape<>, double> x{1};
  const auto [sum, term, count] = fg::scan(std::tuple(1 * x, 0.1, 0), 3, [](const auto& state) {
    const auto& [sum, term, count] = state;
    return std::tuple(sum + term, term * 2, count + 1);
  });
  expect({{sum, {1.7}, {1e-15, 0}}, {count, {3}}});
}

TEST_CASE("slices take negative bounds, a step, or a start on the device") {
  const Given<6> x{0, 1, 2, 3, 4, 5};
  const fg::Input<"start", Shape<>, int> start;
  const auto window = fg::slice_from<0, 2>(x, start);
  const support::Step step(support::each_backend(), fg::graph_of(fg::slice<0, -2>(x), fg::slice<0, 1, -1, 3>(x),
                                                                 grad_of_sum(fg::slice<0, 1, fg::to_end, 2>(x), x),
                                                                 window, grad_of_sum(window, x)));
  CHECK(step({start.bind({4})}) == std::vector<Reals>{{4, 5}, {1, 4}, {0, 1, 0, 1, 0, 1}, {4, 5}, {0, 0, 0, 0, 1, 1}});
  for (const int outside : {-1, 5}) expect_error(out_of_range, {"slice_from"}, [&] { step({start.bind({outside})}); });
}

}  // namespace conveniences
