// A model's parameters as one vector on the host, which is how solvers from outside want them.
#pragma once

#include <concepts>
#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/program/gradient_arrays.hpp>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// Those of `parameters(model)`, one after the other and each in row-major order. A handle: it holds no values.
///
/// Vectors may be of `float` or `double`, whatever the parameters are.
class FlatView {
 public:
  /// Where one parameter lies in the vector.
  struct Segment {
    NamedValue parameter;
    std::size_t first = 0;
    std::size_t count = 0;
  };

  template <class M>
    requires(!std::same_as<M, FlatView> && Model<M>)  // `Model` asks about copying, which would ask this again
  explicit FlatView(const M& model) : segments_(lay_out(parameters(model))) {}

  [[nodiscard]] std::size_t size() const {
    return segments_.empty() ? 0 : segments_.back().first + segments_.back().count;
  }
  [[nodiscard]] const std::vector<Segment>& segments() const { return segments_; }

  /// The present values. Waits for the steps that have been started.
  template <Real T = double>
  [[nodiscard]] std::vector<T> to_vector() const {
    return as<T>(read());
  }
  /// Takes effect after the steps that have been started. A wrong length throws, and changes nothing.
  template <RangeOf<double> Range>
  void set(const Range& values) const {
    write(std::vector<double>(std::ranges::begin(values), std::ranges::end(values)));
  }

  /// A step's gradients, or its `hvp`, in the same order, with zeros for the parameters that it has none for.
  template <Real T = double>
  [[nodiscard]] std::vector<T> flatten(const GradientArrays& gradients) const {
    return as<T>(read(gradients));
  }

 private:
  template <Real T>
  static std::vector<T> as(const std::vector<double>& values) {
    return {values.begin(), values.end()};
  }

  FUSEGRAD_FUNC static std::vector<Segment> lay_out(const std::vector<NamedValue>& parameters);
  [[nodiscard]] FUSEGRAD_FUNC std::vector<double> read() const;
  [[nodiscard]] FUSEGRAD_FUNC std::vector<double> read(const GradientArrays& gradients) const;
  FUSEGRAD_FUNC void write(std::span<const double> values) const;

  std::vector<Segment> segments_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/program/flat_view-inl.hpp>
#endif
