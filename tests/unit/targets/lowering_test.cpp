// What the targets choose, as their kernel IR shows it.
#include <doctest/doctest.h>

#include <fusegrad/language.hpp>
#include <fusegrad/nn/convolution.hpp>

#include "support/kernel_ir.hpp"

namespace lowering_test {
namespace {

namespace fg = fusegrad;
using enum fg::Precision;
using support::calls;

constexpr fg::Target cpu{.kind = fg::TargetKind::cpu, .local_bytes = 512 << 10, .vector_width = 8, .compute_units = 2};
constexpr fg::Target ampere{.kind = fg::TargetKind::nvidia, .local_bytes = 47 << 10, .compute_units = 108};
constexpr fg::Target hopper{
    .kind = fg::TargetKind::nvidia, .local_bytes = 227 << 10, .compute_units = 132, .generation = 9};

fg::kir::Module matmul_on(const fg::Target& target, fg::Precision precision, std::int64_t rows) {
  const fg::Input<"x", fg::Shape<fg::dyn, 768>> x;
  const fg::Input<"w", fg::Shape<768, 512>> w;
  return fg::pipeline::kernels_of(fg::graph_of(fg::matmul(x, w)), target, {.precision = precision, .batch = rows});
}

fg::kir::Module sines_on(const fg::Target& target, int count) {
  fg::Tensor<fg::Shape<fg::dyn>> x = fg::Input<"x", fg::Shape<fg::dyn>>();
  for (int i = 0; i < count; ++i) x = fg::sin(x);
  return fg::pipeline::kernels_of(fg::graph_of(x), target, {});
}

}  // namespace

TEST_CASE("tensor cores serve large matmuls, and before Hopper only at the lower precisions") {
  CHECK(calls(matmul_on(ampere, tf32, 4096), "MMA_tf32"));
  CHECK(calls(matmul_on(ampere, bf16, 4096), "MMA_bf16"));
  CHECK(calls(matmul_on(hopper, fp32, 4096), "WGMMA_N"));
  CHECK_FALSE(calls(matmul_on(ampere, fp32, 4096), "MMA_"));
  CHECK_FALSE(calls(matmul_on(ampere, bf16, 16), "MMA_"));
  CHECK_FALSE(calls(matmul_on({}, bf16, 4096), "MMA_"));
}

TEST_CASE("only a module with wgmma leaves its first build early, and aligns its local memory for the swizzle") {
  const fg::kir::Module large = matmul_on(hopper, bf16, 4096);
  CHECK(large.functions.back().local_alignment == 1024);
  for (const fg::kir::Function& kernel : large.functions) CHECK(kernel.body.at(0).as<fg::kir::Assembly>() != nullptr);
  CHECK(support::statements<fg::kir::Assembly>(matmul_on(hopper, bf16, 16)).empty());
}

TEST_CASE("no typical device gets more local memory or work-items than it has") {
  for (const fg::Target& target : fg::pipeline::typical_targets()) {
    for (const fg::Precision precision : {fp32, bf16}) {
      for (const fg::kir::Function& function : matmul_on(target, precision, 4096).functions) {
        CHECK(local_bytes(function.body) <= target.local_bytes);
        CHECK(function.group_size <= target.max_group_size);
      }
    }
  }
}

TEST_CASE("a portable matmul does not call fma, which some drivers emulate") {
  const fg::kir::Module module = matmul_on({}, fp32, 4096);
  CHECK(calls(module, "multiply_add_float"));
  CHECK_FALSE(calls(module, "fma"));
}

TEST_CASE("Hopper prefetches the next rows of a long matmul with a short K") {
  const auto with_rows = [](std::int64_t rows) {
    const fg::Input<"x", fg::Shape<fg::dyn, 256>> x;
    const fg::Input<"w", fg::Shape<256, 256>> w;
    return fg::pipeline::kernels_of(fg::graph_of(fg::matmul(x, w)), hopper, {.batch = rows});
  };
  CHECK(calls(with_rows(1 << 17), "PREFETCH"));
  CHECK_FALSE(calls(with_rows(1 << 13), "PREFETCH"));
}

TEST_CASE("the windows of an image with few channels are copied through the first-level cache") {
  const auto convolution = []<std::int64_t channels>() {
    const fg::Input<"x", fg::Shape<fg::dyn, channels, 64, 64>> x;
    const fg::nn::Conv2d<channels, 64, 7> layer;
    return fg::pipeline::kernels_of(fg::graph_of(layer(x)), hopper, {.precision = bf16, .batch = 64});
  };
  CHECK(calls(convolution.operator()<3>(), "COPY_ASYNC16"));
  CHECK_FALSE(calls(convolution.operator()<64>(), "COPY_ASYNC16"));
}

TEST_CASE("a loop with short steps prefetches its sequences, and waits for that before it ends") {
  const fg::Input<"x", fg::Shape<fg::dyn, 100, 1>> x;
  const fg::nn::GRU<1, 16> memory;
  const fg::kir::Module module = fg::pipeline::kernels_of(fg::graph_of(memory(x).output), ampere, {.batch = 16});
  CHECK(calls(module, "COPY_ASYNC4"));
  CHECK(calls(module, "AWAIT_COPIES"));
}

TEST_CASE("the nvidia target divides floats, and takes their roots, without the driver's branches") {
  const fg::Input<"x", fg::Shape<8>> x;
  const auto kernels_for = [](const auto& y) { return fg::pipeline::kernels_of(fg::graph_of(y), ampere, {}); };
  CHECK(calls(kernels_for(1 / x), "refined_divide"));
  CHECK(calls(kernels_for(fg::sqrt(x)), "refined_sqrt"));
  CHECK_FALSE(calls(kernels_for(1 / fg::sqrt(fg::cast<double>(x))), "refined_"));
}

TEST_CASE("a division is left unrefined only where its last bit decides nothing") {
  const fg::Input<"x", fg::Shape<8>> x;
  const auto is_quick = [](const auto& y) {
    return calls(fg::pipeline::kernels_of(fg::graph_of(y), ampere, {.precision = bf16}), "quick_divide");
  };
  const fg::Parameter<fg::Shape<8>> w;
  CHECK(is_quick(fg::minimize(fg::sum(w * x), w, fg::Adam{})));
  CHECK(is_quick(fg::cast<fg::BFloat16>(1 / x)));
  CHECK_FALSE(is_quick(fg::cast<fg::BFloat16>(fg::floor(1 / x))));
  CHECK_FALSE(is_quick(1 / x));
}

TEST_CASE("a kernel with many costly functions calls them") {
  for (const fg::Target& target : {cpu, fg::Target{}}) {
    CHECK_FALSE(calls(sines_on(target, 4), "outlined_"));
    CHECK(calls(sines_on(target, 100), "outlined_sin"));
  }
}

TEST_CASE_TEMPLATE("the math functions that kernels call are defined, however they are outlined", T, float, double) {
  const fg::Input<"x", fg::Shape<fg::dyn, 16>, T> x;
  const fg::Input<"w", fg::Shape<16, 16>, T> w;
  fg::Tensor<fg::Shape<fg::dyn, 16>, T> chain = x;
  for (int i = 0; i < 20; ++i) chain = fg::gelu(fg::sigmoid(fg::tanh(fg::exp(fg::cos(fg::sin(chain))))));
  const auto network = fg::matmul(fg::sin(fg::matmul(x, w)), w);
  for (const auto& [graph, prefix] : {std::pair(fg::graph_of(chain), "outlined_"),
                                      {fg::graph_of(fg::grad(fg::sum(network * network), w)), "paired_"}}) {
    const fg::kir::Module module = fg::pipeline::kernels_of(graph, hopper, {.batch = 1 << 16});
    REQUIRE(calls(module, prefix));
    for (const std::string& name : callees(module)) {
      if (name.starts_with(prefix))
        CHECK(std::ranges::count(module.definitions, name, &fg::kir::Definition::name) == 1);
    }
  }
}

}  // namespace lowering_test
