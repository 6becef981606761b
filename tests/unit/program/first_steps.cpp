// The core interface. This file compiles and runs unchanged, header-only:
//   g++ -std=c++20 -Iinclude first_steps.cpp -lOpenCL
// It exits 0 when every result is right.
#include <algorithm>
#include <cmath>
#include <fusegrad/fusegrad.hpp>
#include <iostream>
#include <type_traits>
#include <vector>

namespace fg = fusegrad;
using fg::Shape;

int failures = 0;

void expect(const char* what, const std::vector<float>& got, const std::vector<float>& want) {
  if (std::ranges::equal(got, want, [](float a, float b) { return std::abs(a - b) < 1e-5F; })) return;
  std::cout << what << " is wrong\n";
  ++failures;
}

int main() {
  const fg::Device device = fg::Device::best();  // FUSEGRAD_DEVICE picks another

  // Leaves have a name, a shape and an element type (float unless given). fg::dyn is a size known at run time.
  const fg::Input<"x", Shape<fg::dyn, 3>> x;
  const fg::Input<"w", Shape<3, 2>> w;
  const fg::Input<"label", Shape<fg::dyn>, int> label;

  // Nothing runs yet. Losses reduce to their mean unless told otherwise, and a gradient is one more expression.
  const auto logits = fg::matmul(fg::relu(x), w) + 1.0F;
  const auto loss = fg::cross_entropy(logits, label);
  const auto each = fg::cross_entropy<fg::LossReduction::none>(logits, label);
  auto classify = fg::compile(device, loss, each, fg::grad(loss, w));

  // A program returns a tuple of device arrays. bind takes a list, a range or an array, in row-major order.
  const std::vector<float> weights{0.5F, -0.5F, 1, 0, 0, 1};
  const auto [mean, rows, dw] = classify(x.bind({1, -2, 3, 0, 1, 2}), w.bind(weights), label.bind({0, 1}));
  expect("loss", {mean.item()}, {1.220095F});
  expect("loss of each row", rows.to_vector(), {2.126928F, 0.3132617F});
  expect("gradient", dw.to_vector(), {-0.4403985F, 0.4403985F, 0.1344707F, -0.1344707F, -1.052254F, 1.052254F});

  // Operations and gradient ids are distinct types, even where the shapes agree.
  const fg::Input<"a", Shape<2, 2>> a;
  const fg::Input<"b", Shape<2, 2>> b;
  static_assert(!std::is_same_v<decltype(a + b), decltype(a * b)>);
  static_assert(!std::is_same_v<decltype(fg::gradient_id(a)), decltype(fg::gradient_id(b))>);
  const auto store = fg::backward(fg::sum(a * a));
  if (!store.read(fg::gradient_id(a)) || store.read(fg::gradient_id(b))) ++failures;  // b was never reached

  // Axes are template arguments, and negative ones count from the end.
  const auto [top, bottom] = fg::split<0, 1>(a);  // the axis, then the points to cut at
  const auto second = fg::grad(fg::sum(fg::grad(fg::sum(a * a * a), a)), a);
  auto tour = fg::compile(device, fg::sum<0>(a), a - fg::max<-1>(a, fg::keep_dims), fg::concat<1>(bottom, top),
                          fg::reshape<Shape<4>>(fg::transpose<1, 0>(a)), fg::softmax<-1>(a), second);
  const auto [columns, shifted, joined, flat, shares, curvature] = tour(a.bind({1, 2, 3, 4}));
  expect("sum", columns.to_vector(), {4, 6});
  expect("max", shifted.to_vector(), {-1, 0, -1, 0});
  expect("split and concat", joined.to_vector(), {3, 4, 1, 2});
  expect("transpose", flat.to_vector(), {1, 3, 2, 4});
  expect("softmax", shares.to_vector(), {0.2689414F, 0.7310586F, 0.2689414F, 0.7310586F});
  expect("second derivative", curvature.to_vector(), {6, 12, 18, 24});

  std::cout << failures << " wrong\n";
  return failures == 0 ? 0 : 1;
}
