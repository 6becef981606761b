// A sample as OpenCL C functions, called from a kernel. Results whose rows are independent get a work-item for each
// row. The others become one big row, since their sizes are fixed beforehand.
#pragma once

#include <fusegrad/batch/independence.hpp>
#include <fusegrad/check/to_host.hpp>
#include <fusegrad/compiler/serial/specialize.hpp>
#include <fusegrad/function.hpp>
#include <support/own_kernel.hpp>

#include "sample.hpp"

namespace random_graphs {

class FunctionRun {
 public:
  FunctionRun(fg::Device device, const Sample& sample, fg::TargetKind target)
      : device_(std::move(device)), sample_(&sample), target_(device_.target({.target = target})) {}

  [[nodiscard]] std::vector<Reals> results() const {
    const std::vector<Value> all = sample_->results();
    ir::Graph by_rows;
    ir::Graph at_once;
    for (const Value& result : all) (goes_by_rows(result) ? by_rows : at_once).outputs.push_back(result);
    const std::vector<Reals> rows = run(by_rows, sample_->sizes.batch());
    const std::vector<Reals> whole = run(fg::compiler::specialize(at_once, sample_->sizes), 1);
    std::vector<Reals> results;
    results.reserve(all.size());
    for (auto row = rows.begin(), rest = whole.begin(); const Value& result : all)
      results.push_back(goes_by_rows(result) ? *row++ : *rest++);
    return results;
  }

 private:
  static bool has_plain_rows(const Value& x) {
    return std::ranges::count_if(x->shape(), &Size::has_batch) == std::ranges::count(x->shape(), Size::batch()) &&
           std::ranges::count(x->shape(), Size::batch()) <= 1;
  }

  [[nodiscard]] bool goes_by_rows(const Value& result) const try {
    fg::batch::require_independent_rows(result, "it");
    const auto is_odd_input = [](const Value& x) { return x->is<ir::op::Input>() && !has_plain_rows(x); };
    return sample_->sizes.batch() > 0 && fg::batch::has_rows(result) && has_plain_rows(result) &&
           std::ranges::none_of(ir::topological_order(std::span(&result, 1)), is_odd_input);
  } catch (const fg::Error&) {
    return false;
  }

  /// A loop over one row's elements `i`, in which `at` is the place of each in the whole tensor.
  [[nodiscard]] std::string for_each_element(const Value& x) const {
    const std::optional<std::size_t> axis = fg::batch::batch_axis(*x);
    const std::int64_t rows = axis ? sample_->sizes.batch() : 1;
    const std::int64_t inner = element_count(std::span(x->shape()).subspan(axis ? *axis + 1 : 0)).at(sample_->sizes);
    return fmt::format("for (int i = 0, at; i < {0} && (at = (i / {1} * {2} + row % {2}) * {1} + i % {1}, 1); i++)",
                       x->count().at(sample_->sizes) / rows, std::max<std::int64_t>(inner, 1), rows);
  }

  /// Copies each tensor's row between its buffer and private memory, around the call.
  [[nodiscard]] std::string kernel_for(std::span<const Value> tensors, std::size_t inputs) const {
    constexpr std::array types{"uchar", "uchar", "int", "uint", "long", "float", "double", "ushort", "ushort"};
    std::string parameters;
    std::string before;
    std::string arguments;
    std::string after;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const char* const type = types.at(static_cast<std::size_t>(tensors[i]->element()));
      parameters += fmt::format("global {}* all{}, ", type, i);
      before += fmt::format("{} own{}[{}];\n", type, i, tensors[i]->count().at(sample_->sizes) + 1);
      (i < inputs ? before : after) +=
          for_each_element(tensors[i]) +
          (i < inputs ? fmt::format(" own{0}[i] = all{0}[at];\n", i) : fmt::format(" all{0}[at] = own{0}[i];\n", i));
      arguments += fmt::format(", own{}", i);
    }
    return fmt::format(
        "kernel void own({}STEP_OF_PARAMETERS) {{\nconst int row = get_global_id(0);\n{}"
        "if (step_of(STEP_OF_ARGUMENTS{}) != 0) return;\n{}}}\n",
        parameters, before, arguments, after);
  }

  [[nodiscard]] std::vector<Reals> run(const ir::Graph& graph, std::int64_t rows) const {
    if (graph.outputs.empty()) return {};
    fg::Sizes sizes;
    for (const auto& [name, value] : sample_->sizes.entries()) {
      if (name != Size::batch()) sizes.add({name.symbol()->text, value});
    }
    const auto generated = fg::pipeline::generate_function("step_of", graph, target_, sizes);
    const fg::Function function(device_, std::array{std::string_view(generated.source)}, generated.cells);

    std::vector<Value> tensors = ir::topological_order(graph);
    std::erase_if(tensors, [](const Value& x) { return !x->is<ir::op::Input>(); });
    std::ranges::sort(tensors, {}, [](const Value& x) { return x->as<ir::op::Input>()->name; });
    std::vector<fg::AnyArray> arrays;
    for (const Value& input : tensors) {
      const auto bytes = fg::check::encode(sample_->inputs.at(input->as<ir::op::Input>()->name), input->element());
      arrays.emplace_back(device_, fg::HostData{input->element(), bytes});
    }
    const std::size_t inputs = tensors.size();
    for (const Value& output : graph.outputs)
      arrays.push_back(fg::AnyArray::zeros(
          device_, {shape_at(tensors.emplace_back(output)->shape(), sample_->sizes), output->element()}));

    const support::OwnKernel kernel(device_, function.source() + kernel_for(tensors, inputs));
    function.bind(kernel, static_cast<std::uint32_t>(arrays.size()));
    kernel.launch(static_cast<std::size_t>(rows), arrays);
    std::vector<Reals> results;
    for (const fg::AnyArray& output : std::span(arrays).subspan(inputs))
      results.push_back(fg::check::to_reals(fg::check::to_host(output).elements));
    return results;
  }

  fg::Device device_;
  const Sample* sample_;
  fg::Target target_;
};

}  // namespace random_graphs
