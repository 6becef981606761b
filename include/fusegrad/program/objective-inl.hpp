#pragma once

#include <algorithm>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/program/flat_view-inl.hpp>
#include <fusegrad/program/objective.hpp>
#include <utility>
#include <variant>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

inline ir::Graph objective_graph(const ir::Value& loss, const GradientStore& gradients) {
  if (gradients.entries().empty()) {
    throw Error(ErrorCode::not_differentiable, "objective: the loss depends on none of the model's parameters");
  }
  StepDraft draft{{{loss}}, {}};
  add_part(draft, gradients);
  return std::move(draft.graph);
}

}  // namespace detail

FUSEGRAD_FUNC Objective::Objective(const Device& device, const ir::Value& loss, FlatView parameters,
                                   GradientStore gradients, std::vector<Binding> data, const CompileOptions& options)
    : parameters_(std::move(parameters)),
      gradients_(std::move(gradients)),
      program_(device, detail::objective_graph(loss, gradients_), options),
      data_(std::move(data)) {
  for (Binding& binding : data_) {
    if (const auto* host = std::get_if<HostData>(&binding.value)) binding.value = AnyArray(device, *host).tensor();
  }
}

FUSEGRAD_FUNC double Objective::operator()(std::span<const double> x, std::span<double> gradient) const {
  if (!gradient.empty() && gradient.size() != parameters_.size()) {
    throw Error(ErrorCode::shape_mismatch, fmt::format("objective: the gradient has {} numbers, and room for {}",
                                                       parameters_.size(), gradient.size()));
  }
  parameters_.set(x);
  const std::vector<AnyArray> results = program_.run(data_);
  const Download loss = results.front().download();
  if (!gradient.empty()) {
    GradientArrays arrays;
    for (std::size_t i = 1; const auto& entry : gradients_.entries()) arrays.insert({entry.variable, results[i++]});
    std::ranges::copy(parameters_.flatten(arrays), gradient.begin());
  }
  double value = 0;
  detail::widen_into({&value, 1}, loss.bytes());
  return value;
}

FUSEGRAD_FUNC float Objective::operator()(std::span<const float> x, std::span<float> gradient) const {
  std::vector<double> wide(gradient.size());
  const double value = (*this)(std::vector<double>(x.begin(), x.end()), wide);
  std::ranges::transform(wide, gradient.begin(), [](double derivative) { return static_cast<float>(derivative); });
  return static_cast<float>(value);
}

FUSEGRAD_FUNC LbfgsResult lbfgs(const Objective& objective, const LbfgsOptions& options) {
  if (const plan::Traits& traits = objective.program().traits(); traits.is_random || traits.has_dropout) {
    throw Error(ErrorCode::invalid_option,
                traits.has_dropout
                    ? "lbfgs: the loss has dropout on, so it has no one value to search along. Build it from "
                      "fg::evaluating(model)"
                    : "lbfgs: the loss draws random numbers, so it has no one value to search along. Draw them once, "
                      "and bind them as data");
  }
  std::vector<double> x = objective.parameters().to_vector();
  // The line search leaves the model at the last point that it tried, which need not be the one that it chose.
  const auto settle = [&] { objective.parameters().set(x); };
  LbfgsOptions settling = options;
  if (options.on_iteration) {
    settling.on_iteration = [&](const LbfgsResult& so_far) {
      settle();
      return options.on_iteration(so_far);
    };
  }
  try {
    const LbfgsResult result = lbfgs(std::cref(objective), x, settling);
    settle();
    return result;
  } catch (...) {
    settle();
    throw;
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
