// Norms whose statistics go by chunks, in the layouts that convolutions leave.
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>

#include "harness.hpp"

using namespace harness;

namespace {

namespace untyped = fg::detail::untyped;

constexpr std::int64_t channels = 24;

Value convolved(Case& test) {
  return untyped::convolve({2, false, {}}, test.input({batch, 8, 16, 24}), test.input({channels, 8, 1, 1}), {});
}

Value written_out(const Value& x, std::vector<std::int64_t> axes, bool calls_var) {
  const Value centred = x - untyped::mean(x, axes, true);
  const Value variance =
      calls_var ? untyped::variance(x, axes, true, {}) : untyped::mean(centred * centred, axes, true);
  return centred / untyped::sqrt(variance + ir::constant_like(variance, 1e-5));
}

Value batch_norm(Case& test, const Value& x) {
  return untyped::batch_norm(x, {test.state({channels}), test.state({channels})},
                             {test.input({channels}), test.input({channels})}, {});
}

Value group_norm(const Value& x, bool calls_var) {
  return ir::reshape(written_out(ir::reshape(x, {batch, 4, x->count() / batch / 4}), {2}, calls_var), x->shape());
}

/// Pools what `norm` makes of a convolution, and differentiates that in the convolution's operands.
void add_step(Case& test, const std::function<Value(const Value&)>& norm) {
  const Value x = convolved(test);
  const Value y = untyped::global_pool(false, relu(norm(x)) * test.input({channels, 16, 24}));
  std::vector<Value> inputs = ir::topological_order(std::span(&y, 1));
  std::erase_if(inputs, [](const Value& value) { return !value->is<ir::op::Input>(); });
  test.output(y);
  for (const Value& gradient : fg::autodiff::gradients(ir::reshape(sum(y * y, {0, 1}), {}), inputs))
    test.output(gradient);
}

/// The launches whose tasks sum something, and read an image.
std::ptrdiff_t sums_over_images(const ir::Graph& graph) {
  return std::ranges::count_if(
      fg::pipeline::trace(graph, {.compute_units = 64}, {.batch = 4096}), [](const auto& kernel) {
        const auto is_image = [](const fg::plan::Port& x) {
          return element_count(x.type.shape) == batch * channels * 16 * 24;
        };
        return std::ranges::count(kernel.schedules, "reduction") > 0 && std::ranges::any_of(kernel.arguments, is_image);
      });
}

}  // namespace

TEST_CASE("norms of images and their gradients are right, however they are written") {
  for (const fg::CompileOptions& options : targets()) {
    for (int form = 0; form < 4; ++form) {
      INFO("form ", form);
      Case test;
      test.tolerance = 2e-5;
      add_step(test, [&](const Value& x) {
        return form == 0   ? batch_norm(test, x)
               : form == 1 ? written_out(x, {0, 2, 3}, false)
                           : group_norm(x, form == 2);
      });
      test.check(options, {8});
    }
  }
}

TEST_CASE("a norm reads its input once for its statistics, and once for the sums of its gradient") {
  for (int form = 0; form < 4; ++form) {
    INFO("form ", form);
    Case test;
    const Value x = convolved(test);
    const Value y = form == 0   ? batch_norm(test, x)
                    : form == 1 ? written_out(x, {0, 2, 3}, false)
                                : group_norm(x, form == 2);
    const Value z = untyped::convolve({2, false, {}}, y, test.input({8, channels, 1, 1}), {});
    test.output(z);
    CHECK(sums_over_images(test.graph) == 1);
    const fg::autodiff::Seed seed{z, z};
    test.output(fg::autodiff::pull_back(std::span(&seed, 1), std::span(&x, 1))[0]);
    CHECK(sums_over_images(test.graph) == 2);
  }
}

TEST_CASE("a variance by chunks is exact for equal values, and keeps its digits beside a large mean or an outlier") {
  constexpr std::size_t rows = 1 << 14;
  const Value x = ir::input("x", {{rows, 4}});
  std::vector<float> values(rows * 4);
  for (std::size_t row = 0; row < rows; ++row) {
    const float sign = row % 2 == 0 ? 1 : -1;
    std::ranges::copy(std::array{1000.1F, 3e37F, 1e6F + sign, row == 0 ? 1e4F : 0}, &values[row * 4]);
  }
  for (const fg::CompileOptions& options : targets()) {
    const fg::AnyProgram program(
        device(), {{untyped::variance(x, std::array<std::int64_t, 1>{0}, false, {.correction = 0})}}, options);
    std::vector<fg::Binding> bindings;
    bindings.emplace_back("x", values);
    const std::vector<float> got = fg::Array<float>(program.run(bindings).at(0)).to_vector();
    CHECK(got[0] == 0);
    CHECK(got[1] == 0);
    CHECK(got[2] == doctest::Approx(1).epsilon(1e-6));
    CHECK(got[3] == doctest::Approx(1e8 * (rows - 1) / rows / rows).epsilon(5e-6));
  }
}

TEST_CASE("the gradients of a layer norm's gain and bias, and of the bias before it, need no pass of their own") {
  for (const std::int64_t width : {48, 520}) {
    Case test;
    test.tolerance = 2e-5;
    const std::vector variables{test.input({batch, width}), test.input({width}), test.input({width}),
                                test.input({width})};
    const Value y = untyped::layer_norm(variables[0] + variables[1], {variables[2], variables[3]}, 1e-5);
    const fg::autodiff::Seed seed{y, test.input(y->shape())};
    for (const Value& gradient : fg::autodiff::pull_back(std::span(&seed, 1), variables)) test.output(gradient);
    const auto kernels = fg::pipeline::trace(test.graph, {.compute_units = 8}, {.batch = 1 << 16});
    CHECK(std::ranges::count_if(kernels, [](const auto& kernel) {
            return !std::ranges::all_of(kernel.bytes, &fg::Size::is_fixed);
          }) == 1);
    for (const fg::CompileOptions& options : targets())
      test.check(options, {2002 + (device().target().compute_units * 33)});
  }
}
