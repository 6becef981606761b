// Operations for graphics and audio, each with its gradient, and the steps of the two examples that use them.
#include "../../../examples/amp/model.hpp"
#include "../../../examples/nerf/model.hpp"
#include "models.hpp"

namespace benchmark {
namespace {

using fg::Shape;

/// The result, and the gradients for a seed that is an input.
template <fg::Expression Y>
Workload with_gradients(const Y& y, const fg::Expression auto&... x) {
  const fg::Input<"seed", fg::ShapeOf<Y>> seed;
  return {fg::graph_of(y, fg::vjp(y, x, seed)...)};
}

template <int count, int length>
Workload sort() {
  const fg::Input<"x", Shape<count, length>> x;
  return with_gradients(fg::sort(x), x);
}

Workload topk() {
  const fg::Input<"x", Shape<1024, 16384>> x;
  return with_gradients(fg::topk<16>(x).values, x);
}

Workload scatter_max() {
  constexpr int nodes = 1 << 15;
  constexpr int edges = 1 << 18;
  const fg::Input<"x", Shape<nodes, 32>> x;
  const fg::Input<"values", Shape<edges, 32>> values;
  const fg::Input<"at", Shape<edges>, int> at;
  Workload workload = with_gradients(fg::scatter_max(x, at, values), x, values);
  workload.classes = nodes;
  return workload;
}

Workload grid_sample() {
  const fg::Input<"x", Shape<16, 16, 128, 128>> x;
  const fg::Input<"grid", Shape<16, 128, 128, 2>> grid;
  Workload workload = with_gradients(fg::grid_sample(x, (2 * grid) - 1), x, grid);
  workload.in_unit_cube = "grid";
  return workload;
}

Workload rfft() {
  const fg::Input<"x", Shape<4096, 1024>> x;
  const fg::Input<"seed", Shape<2, 4096, 513>> seed;
  const auto [re, im] = fg::rfft(x);
  return {
      fg::graph_of(re, im, fg::grad(fg::sum(re * fg::select<0, 0>(seed)) + fg::sum(im * fg::select<0, 1>(seed)), x))};
}

Workload radiance_field(bool on_gpu) {
  const fg::Input<"direction", Shape<fg::dyn, 3>> direction;
  const fg::Input<"colour", Shape<fg::dyn, 3>> colour;
  const nerf::Rays rays{-3 * fg::normalize(direction), fg::normalize(direction)};
  const nerf::Model model;
  return with_adam(model.loss(rays, colour, fg::Generator(1)), model, rows(on_gpu, 4096));
}

Workload amplifier() {
  const fg::Input<"dry", Shape<fg::dyn, amp::clip>> dry;
  const fg::Input<"wet", Shape<fg::dyn, amp::clip>> wet;
  const amp::Model model;
  return with_adam(amp::loss(model(0.1F * dry), wet), model, 16);
}

}  // namespace

std::vector<Entry> domain_models() {
  return {
      {"sort", [](bool) { return sort<1, 10'000'000>(); }, true},
      {"sort-rows", [](bool) { return sort<65'536, 128>(); }, true},
      {"topk", [](bool) { return topk(); }, true},
      {"scatter_max", [](bool) { return scatter_max(); }, true},
      {"grid_sample", [](bool) { return grid_sample(); }, true},
      {"rfft", [](bool) { return rfft(); }, true},
      {"nerf", radiance_field, true},
      {"amp", [](bool) { return amplifier(); }, true},
  };
}

}  // namespace benchmark
