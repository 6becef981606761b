// A target whose answers a test can set, and shorthands for building graphs and running part of the pipeline.
#pragma once

#include <fusegrad/compiler/pipeline.hpp>
#include <support/expect.hpp>

namespace compiler_test {

namespace ir = fg::ir;
namespace op = fg::ir::op;
namespace fc = fg::compiler;
namespace tile = fg::compiler::tile;
using fg::ElementType;
using ir::Value;

inline const fg::Size batch = fg::Size::batch();

struct FakeTarget final : fc::TargetInfo {
  std::int64_t split_factor = 1;  ///< For a K of at least 1,024.
  fg::Precision matmul_precision = fg::Precision::fp32;
  bool has_ordered_scatters = false;
  bool has_operand_sums = false;
  std::int64_t jam = 1;
  fc::OperandFormat format{};
  fc::MlpConfig mlp{};
  std::int64_t most_mlp_matmuls = 1000;
  bool fits_rounded_mlps = true;
  mutable int tilings = 0;  ///< How often it was asked for one.
  mutable int memory_plans = 0;

  std::int64_t splits(const fc::Domain& domain, ElementType) const override {
    return domain.k.at_most(1023) ? 1 : split_factor;
  }
  fc::Tiling tiling(const fc::Domain&, const fc::TaskTraits&) const override {
    ++tilings;
    return {.tile = {16, 16, 16}};
  }
  fg::Precision precision(const fc::Domain&, ElementType) const override { return matmul_precision; }
  fc::OperandFormat operand_format(fg::Precision) const override { return format; }
  bool can_fuse_attention(const fc::AttentionShape&, ElementType) const override { return true; }
  bool scatters_in_order() const override { return has_ordered_scatters; }
  bool sums_operands(const fc::Domain&, ElementType) const override { return has_operand_sums; }
  std::int64_t jam_factor(const fc::Domain&, fc::Axis) const override { return jam; }
  bool can_share(const fc::Domain&, const fc::Tiling&) const override { return true; }
  bool can_host(const fc::LocalMemoryPlan&) const override { return false; }
  fc::MlpConfig mlp_config(fg::Size, ElementType) const override { return mlp; }
  bool plan_local_memory(fc::Kernel& kernel, fc::LocalMemoryPlan& memory) const override {
    ++memory_plans;
    if (memory.config.rounds && !fits_rounded_mlps) return false;
    return std::ranges::count_if(kernel.tasks, [](const fc::Task& stage) { return !stage.loops.empty(); }) <=
           most_mlp_matmuls;
  }
};

inline const FakeTarget plain_target;
inline const fc::Settings settings{.sizes = 64, .most_buffers = 64};

inline Value input(std::string name, fg::Dims shape, ElementType element = ElementType::float32) {
  return ir::input(std::move(name), {std::move(shape), element});
}
inline Value state(fg::Dims shape) {
  return ir::state(std::make_shared<fg::detail::Cell>(fg::detail::Cell{"w", {std::move(shape)}}));
}
inline Value relu(const Value& x) { return ir::map(ir::Arithmetic::maximum, {x, ir::constant_like(x, 0)}); }
inline Value sum(const Value& x, std::size_t axis) { return ir::reduce(ir::Reduction::sum, x, {axis}); }
/// A function that the compiler does not consider cheap.
inline Value costly(const Value& x) {
  static const auto function = std::make_shared<const ir::Elementwise>(ir::Elementwise{"exp", "exp({0})"});
  return ir::map(function, {x});
}

/// Runs the pipeline, with the verifier, up to and including the last pass of this name.
inline fc::Compilation run_through(std::string_view last, ir::Graph graph,
                                   const fc::TargetInfo& target = plain_target) {
  const auto found = std::ranges::find(std::views::reverse(fc::pipeline), last, &fc::Pass::name);
  REQUIRE(found != fc::pipeline.rend());
  fc::Compilation compilation{&target, settings, fc::AnalyzedGraph(std::move(graph))};
  fc::run({fc::pipeline.begin(), found.base()}, compilation, {.verify = true});
  return compilation;
}

inline fc::Module compile(ir::Graph graph, const fc::TargetInfo& target = plain_target) {
  return fc::compile(fc::AnalyzedGraph(std::move(graph)), target, settings, {.verify = true});
}

template <std::convertible_to<ir::Operation> Op>
std::vector<Value> all_of(const fc::AnalyzedGraph& graph) {
  std::vector<Value> found;
  std::ranges::copy_if(graph.order(), std::back_inserter(found), [](const Value& x) { return x->is<Op>(); });
  return found;
}

template <std::convertible_to<tile::Operation> Op>
std::ptrdiff_t count(const fc::Task& task) {
  return std::ranges::count_if(task.values, &fc::Instruction::is<Op>);
}

}  // namespace compiler_test
