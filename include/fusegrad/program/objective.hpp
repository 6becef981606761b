// A loss on fixed data as a plain function from a vector to a value and a gradient.
#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/optim/lbfgs.hpp>
#include <fusegrad/program/compile.hpp>
#include <fusegrad/program/flat_view.hpp>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// Solvers expect the same answer for the same point, so the loss should draw no random numbers.
class Objective {
 public:
  /// `data` binds each input of the loss. What is on the host is copied to the device now, once.
  template <Expression Loss, Model M>
  Objective(const Device& device, const Loss& loss, const M& model, const std::vector<Binding>& data = {},
            const CompileOptions& options = {})
      : Objective(device, loss.value(), FlatView(model), fusegrad::backward(loss, model), data, options) {}

  [[nodiscard]] const FlatView& parameters() const { return parameters_; }
  [[nodiscard]] const AnyProgram& program() const { return program_; }

  /// Gives the model the parameters `x`, and returns the loss. `gradient` is filled unless it is empty.
  FUSEGRAD_FUNC double operator()(std::span<const double> x, std::span<double> gradient) const;
  FUSEGRAD_FUNC float operator()(std::span<const float> x, std::span<float> gradient) const;

 private:
  FUSEGRAD_FUNC Objective(const Device& device, const ir::Value& loss, FlatView parameters, GradientStore gradients,
                          std::vector<Binding> data, const CompileOptions& options);

  FlatView parameters_;
  GradientStore gradients_;
  AnyProgram program_;  // gives the loss, and then each of the gradients
  std::vector<Binding> data_;
};

/// Starts from the model's present parameters, and leaves it with those of the last iteration, even after an error.
/// It refuses a loss that draws random numbers.
FUSEGRAD_FUNC LbfgsResult lbfgs(const Objective& objective, const LbfgsOptions& options = {});

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/program/objective-inl.hpp>
#endif
