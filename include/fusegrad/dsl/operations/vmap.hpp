// A function of one sample, or of one model, applied to many at once.
#pragma once

#include <fusegrad/dsl/derivatives/gradient_store.hpp>
#include <fusegrad/dsl/models/stack.hpp>
#include <fusegrad/dsl/operations/tensors.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// One call of a mapped function.
class Lanes {
 public:
  /// These two give a stand-in for one slice along the first axis. They throw if that has another size than before.
  FUSEGRAD_FUNC ir::Value enter(const ir::Value& whole);
  FUSEGRAD_FUNC Variable enter(const Variable& stacked);

  /// Calls `function`, and gives each of its results for all lanes.
  [[nodiscard]] FUSEGRAD_FUNC Values leave(const std::function<Values()>& function) const;

 private:
  FUSEGRAD_FUNC void add(const ir::Value& stand_in, const ir::Value& whole);

  std::vector<std::pair<ir::Value, ir::Value>> stacks_;  ///< Each stand-in, with the whole.
};

template <Expression X>
auto lane_of(const X& x, Lanes& lanes) {
  static_assert(fits<rule::WithoutFirst, ShapeOf<X>>, "vmap: an argument has no axis to map over: capture it instead");
  return Tensor<ShapeBy<rule::WithoutFirst, ShapeOf<X>>, ElementOf<X>>(lanes.enter(x.value()));
}
template <int count, Model M>
M lane_of(const Stack<count, M>& stack, Lanes& lanes) {
  return ModelCopier::mapped(stack.models, [&](const Variable& variable) { return lanes.enter(variable); });
}

template <Expression X>
ShapeOf<X> mapped_shape(const X&);
template <int count, Model M>
Shape<count> mapped_shape(const Stack<count, M>&);

}  // namespace detail

/// An expression, or a `Stack` of models.
template <class X>
concept Mappable = requires(const X& x) { detail::mapped_shape(x); };

/// What `vmap` makes of a `GradientStore`: each gradient, for every lane of the first axis of `Along`.
template <ShapeType Along>
class MappedGradients {
 public:
  explicit MappedGradients(std::vector<std::pair<ir::Value, ir::Value>> entries) : entries_(std::move(entries)) {}

  /// Throws if the store had no gradient in `x`.
  template <Expression X>
  auto operator[](const X& x) const {
    const auto found = std::ranges::find(entries_, x.value(), &std::pair<ir::Value, ir::Value>::first);
    if (found == entries_.end())
      throw Error(ErrorCode::bad_binding, "vmap: there is no gradient in " + detail::describe(x.value()));
    return Tensor<detail::ShapeBy<detail::rule::ForEachOf, Along, ShapeOf<X>>, ElementOf<X>>(found->second);
  }

 private:
  std::vector<std::pair<ir::Value, ir::Value>> entries_;
};

/// `vmap(function)(x...)` stacks `function(x[i]...)` for each `i` along the first axis. What the function captures is
/// shared by all. It returns an expression, a `std::tuple` of them, or a `GradientStore`.
template <std::copy_constructible Function>
auto vmap(Function function) {
  return [function = std::move(function)]<Mappable First, Mappable... Rest>(const First& first, const Rest&... rest) {
    using Along = decltype(detail::mapped_shape(first));
    detail::Lanes lanes;
    const std::tuple arguments{detail::lane_of(first, lanes), detail::lane_of(rest, lanes)...};
    using Result = decltype(std::apply(function, arguments));
    if constexpr (std::same_as<Result, GradientStore>) {
      std::vector<std::pair<ir::Value, ir::Value>> entries;
      const detail::Values stacks = lanes.leave([&] {
        detail::Values gradients;
        for (const GradientStore store = std::apply(function, arguments);
             const auto& [variable, gradient] : store.entries()) {
          entries.emplace_back(variable, ir::Value());
          gradients.push_back(gradient);
        }
        return gradients;
      });
      for (std::size_t i = 0; i < stacks.size(); ++i) entries[i].second = stacks[i];
      return MappedGradients<Along>(std::move(entries));
    } else {
      static_assert(Tensors<Result>,
                    "vmap: the function must return an expression, a std::tuple of them, or a GradientStore");
      using Typed = detail::Bundled<Result>;
      return Typed::template typed<detail::rule::ForEachOf, Along>(
          lanes.leave([&] { return Typed::nodes(std::apply(function, arguments)); }));
    }
  };
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/vmap-inl.hpp>
#endif
