// One step of a sample on a device, in one of the ways that it can be compiled.
#pragma once

#include <fusegrad/check/to_host.hpp>
#include <fusegrad/program/recipe.hpp>

#include "as_cpp.hpp"
#include "as_function.hpp"
#include "faults.hpp"
#include "oracle.hpp"

namespace random_graphs {

/// What a step is made into.
enum class Product : std::uint8_t { program, function, cpp };

struct Form {
  fg::CompileOptions options;
  /// The compiler is told of a smaller device, as other people's are. 0 leaves the device's own.
  std::int64_t vector_width = 0;
  std::int64_t local_bytes = 0;
  Fault fault = Fault::none;
  std::int64_t argument_bytes = 0;  ///< Likewise. Few arguments have networks cut into pieces.
  Product product = Product::program;
  std::string compiler{};  ///< For a C++ header.

  [[nodiscard]] fg::Target narrowed(fg::Target target) const {
    if (vector_width != 0) target.vector_width = vector_width;
    if (local_bytes != 0) target.local_bytes = std::min(target.local_bytes, local_bytes);
    if (argument_bytes != 0) target.argument_bytes = std::min(target.argument_bytes, argument_bytes);
    return target;
  }

  [[nodiscard]] std::string words() const {
    if (product == Product::cpp) return compiler;
    if (product == Product::function)
      return fmt::format("a function for {}", name_of(options.target.value_or(fg::TargetKind::gpu)));
    return fmt::format("{}, {}, {}, tuned for {}, groups of {}, vectors of {}, {} local bytes",
                       name_of(options.target.value_or(fg::TargetKind::gpu)), name_of(options.precision),
                       options.fuse ? "fused" : "unfused", options.batch.value_or(0),
                       options.max_group_size.value_or(0), vector_width, local_bytes);
  }
};

/// Puts state back to what it was, and on the host.
class Rewind {
 public:
  explicit Rewind(const std::vector<std::shared_ptr<fg::detail::Cell>>& cells) {
    for (const auto& cell : cells) fills_.emplace(cell, cell->fill);
  }
  Rewind(const Rewind&) = delete;
  Rewind& operator=(const Rewind&) = delete;
  ~Rewind() {
    for (auto& [cell, fill] : fills_) {
      cell->storage.reset();
      cell->fill = std::move(fill);
    }
  }

 private:
  std::map<std::shared_ptr<fg::detail::Cell>, fg::detail::Fill> fills_;
};

inline std::vector<Reals> results_on(const fg::Device& device, const Sample& sample, const Form& form) {
  fg::CompileOptions options = form.options;
  options.size_classes = false;  // the kernels for any sizes must be right for all others
  fg::detail::Recipe recipe = fg::detail::recipe_of(planted(form.fault, sample.graph), options);
  recipe.make_plan = [&form, make = std::move(recipe.make_plan)](const fg::Target& target,
                                                                 const fg::SizeValues& sizes) {
    fg::plan::Plan plan = make(form.narrowed(target), sizes);
    plant(form.fault, plan);
    return plan;
  };
  const Rewind rewind(recipe.cells);
  const fg::Executable step(device, std::move(recipe));
  std::vector<fg::Binding> bindings;
  for (const auto& [name, type] : step.inputs()) {
    const std::vector<std::byte> bytes = fg::check::encode(sample.inputs.at(name), type.element);
    bindings.emplace_back(name, fg::AnyArray(device, {type.element, bytes}, shape_at(type.shape, sample.sizes)));
  }
  std::vector<Reals> results;
  for (const fg::AnyArray& output : step.run(bindings)) {
    results.push_back(fg::check::to_reals(fg::check::to_host(output).elements));
  }
  for (const ir::Update& update : sample.graph.updates) {
    const ir::Value& state = update.state;
    const std::vector<std::byte> bytes = fg::detail::read(*state->as<ir::op::State>()->cell);
    results.push_back(fg::check::to_reals(fg::check::decode(bytes, state->element())));
  }
  return results;
}

inline std::vector<Reals> results_of(const fg::Device& device, const Sample& sample, const Form& form) {
  if (form.product == Product::program) return results_on(device, sample, form);
  const Sample faulty{planted(form.fault, sample.graph), sample.inputs, sample.sizes};
  if (form.product == Product::cpp) return results_in_cpp(faulty, form.compiler);
  const Rewind rewind(fg::detail::recipe_of(sample.graph, {}).cells);
  return FunctionRun(device, faulty, form.options.target.value_or(fg::TargetKind::gpu)).results();
}

/// An error counts as a miss, since the host has taken the step.
inline std::optional<Miss> first_miss(const fg::Device& device, const Sample& sample, const Form& form,
                                      Oracle& oracle) try {
  return oracle.judge(results_of(device, sample, form));
} catch (const std::exception& error) {
  return Miss{0, fmt::format("was not computed: {:.600}", error.what())};
}

}  // namespace random_graphs
