// Gradients by their ids. One interface serves expressions, here, and device arrays, in program/gradient_arrays.hpp.
#pragma once

#include <concepts>
#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/derivatives/gradient_id.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// What a store holds. `Held` is a gradient without its type, and `Typed<X>` the gradient in an `X`. `fit` returns a
/// gradient as it is stored for a variable, or throws.
template <class Kind>
concept GradientKind = requires(Kind kind, const ir::Value& variable, const typename Kind::Held& held,
                                const typename Kind::template Typed<Tensor<Shape<>>>& typed) {
  { Kind::untyped(typed) } -> std::convertible_to<typename Kind::Held>;
  { Kind::fit(variable, held) } -> std::same_as<typename Kind::Held>;
  { kind.add(held, held) } -> std::same_as<typename Kind::Held>;
};

[[noreturn]] FUSEGRAD_FUNC void throw_no_gradient(const ir::Value& variable);

}  // namespace detail

/// A value: changing one store never changes a copy of it, or a gradient that was read from it.
template <detail::GradientKind Kind>
class BasicGradientStore {
 public:
  using Held = typename Kind::Held;
  template <Expression X>
  using Gradient = typename Kind::template Typed<X>;

  struct Entry {
    ir::Value variable;
    Held gradient;
  };

  /// A gradient that writes back to its store, which must outlive it.
  template <Expression X>
  class Reference : public Gradient<X> {
   public:
    Reference(BasicGradientStore& store, const GradientId<X>& id)
        : Gradient<X>(store.get(id)), store_(&store), id_(id) {}
    Reference(const Reference&) = default;
    ~Reference() = default;

    Reference& operator=(const Gradient<X>& gradient) {
      store_->insert(id_, gradient);
      Gradient<X>::operator=(store_->get(id_));
      return *this;
    }
    // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it writes the value, as any reference does
    Reference& operator=(const Reference& other) {
      *this = static_cast<const Gradient<X>&>(other);
      return *this;
    }
    Reference& operator+=(const Gradient<X>& term) {
      store_->add_gradient(id_, term);
      Gradient<X>::operator=(store_->get(id_));
      return *this;
    }

   private:
    BasicGradientStore* store_;
    GradientId<X> id_;
  };

  BasicGradientStore() = default;
  explicit BasicGradientStore(const Kind& kind) : kind_(kind) {}

  /// Empty if there is none, as for a leaf that the loss never reaches.
  template <Expression X>
  [[nodiscard]] std::optional<Gradient<X>> read(const GradientId<X>& id) const {
    const Held* const held = find(id.value());
    return held == nullptr ? std::nullopt : std::optional(Gradient<X>(*held));
  }

  /// These two throw `not_differentiable` if there is none.
  template <Expression X>
  [[nodiscard]] Gradient<X> get(const GradientId<X>& id) const {
    const Held* const held = find(id.value());
    if (held == nullptr) detail::throw_no_gradient(id.value());
    return Gradient<X>(*held);
  }
  template <Expression X>
  [[nodiscard]] Reference<X> get_mut(const GradientId<X>& id) {
    return {*this, id};
  }

  /// Replaces any that there is.
  template <Expression X>
  void insert(const GradientId<X>& id, const Gradient<X>& gradient) {
    insert({id.value(), Kind::untyped(gradient)});
  }
  /// Adds to any that there is.
  template <Expression X>
  void add_gradient(const GradientId<X>& id, const Gradient<X>& term) {
    add_gradient({id.value(), Kind::untyped(term)});
  }
  /// Adds each of the other's entries, or on an error none.
  BasicGradientStore& operator+=(const BasicGradientStore& other) {
    BasicGradientStore total = *this;
    if (entries_.empty()) total.kind_ = other.kind_;
    for (const Entry& entry : other.entries_) total.add_gradient(entry);
    return *this = std::move(total);
  }

  // The same without types, for code that treats all gradients alike.

  /// In the order in which they came.
  [[nodiscard]] std::span<const Entry> entries() const { return entries_; }
  void insert(Entry entry) {
    entry.gradient = Kind::fit(entry.variable, entry.gradient);
    const auto [place, is_new] = places_.try_emplace(entry.variable.get(), entries_.size());
    if (is_new) {
      entries_.push_back(std::move(entry));
    } else {
      entries_[place->second] = std::move(entry);
    }
  }
  void add_gradient(Entry entry) {
    if (const Held* const held = find(entry.variable)) {
      entry.gradient = kind_.add(*held, Kind::fit(entry.variable, entry.gradient));
    }
    insert(std::move(entry));
  }

  /// Lets `read` and `get` find a gradient that is no entry, and so is neither computed by a step nor a direction.
  void remember(Entry entry) {
    const ir::Node* const key = entry.variable.get();
    remembered_.insert_or_assign(key, std::move(entry));
  }

 private:
  [[nodiscard]] const Held* find(const ir::Value& variable) const {
    if (const auto place = places_.find(variable.get()); place != places_.end())
      return &entries_[place->second].gradient;
    const auto other = remembered_.find(variable.get());
    return other == remembered_.end() ? nullptr : &other->second.gradient;
  }

  Kind kind_;
  std::vector<Entry> entries_;
  std::unordered_map<const ir::Node*, std::size_t> places_;
  std::unordered_map<const ir::Node*, Entry> remembered_;
};

namespace detail {

struct Expressions {
  using Held = ir::Value;
  template <Expression X>
  using Typed = typename X::Plain;

  static const Held& untyped(const Expression auto& gradient) { return gradient.value(); }
  FUSEGRAD_FUNC static Held fit(const ir::Value& variable, const Held& gradient);
  FUSEGRAD_FUNC static Held add(const Held& a, const Held& b);
};

}  // namespace detail

/// Gradients as expressions, which differentiate again. As a part of a step, its entries become `GradientArrays`.
using GradientStore = BasicGradientStore<detail::Expressions>;

/// What a derivative can be taken in: a leaf, any other expression, or the parameters of a model.
template <class X>
concept Differentiable = Expression<X> || Model<X>;

namespace detail {

template <Differentiable... X>
std::vector<ir::Value> variables_of(const X&... x) {
  std::vector<ir::Value> variables;
  const auto add = [&]<Differentiable One>(const One& one) {
    if constexpr (Expression<One>) {
      require_differentiable<ElementOf<One>>();
      variables.push_back(one.value());
    } else {
      for (const NamedValue& parameter : parameters(one)) variables.push_back(parameter.value);
    }
  };
  (add(x), ...);
  return variables;
}

/// These have an entry for each variable that a derivative reaches.
FUSEGRAD_FUNC GradientStore backward(const ir::Value& loss);
FUSEGRAD_FUNC GradientStore backward(const ir::Value& loss, const std::vector<ir::Value>& variables);
/// `gradients` has one, or no value, for each of the `variables`.
FUSEGRAD_FUNC GradientStore store_of(const ir::Value& y, const std::vector<ir::Value>& variables,
                                     const std::vector<ir::Value>& gradients);

/// Throws if the store has a gradient in none of a model's parameters. `operation` opens the message.
FUSEGRAD_FUNC void require_any_gradient(std::string_view operation, const GradientStore& store,
                                        const std::vector<ir::Value>& parameters);

/// Returns `store`, once each of the `x` that is a model has a gradient in it.
template <Differentiable... X>
GradientStore reaching_models(std::string_view operation, GradientStore store, const X&... x) {
  ((Expression<X> ? void() : require_any_gradient(operation, store, variables_of(x))), ...);
  return store;
}

}  // namespace detail

/// The gradients in everything that `loss` is computed from. Those in inputs and state are the store's entries.
template <Expression Loss>
GradientStore backward(const Loss& loss) {
  detail::require_loss<ShapeOf<Loss>, ElementOf<Loss>>();
  return detail::backward(loss.value());
}

/// The gradients in just these, from one pass. Throws for a model that the loss does not reach at all.
template <Expression Loss, Differentiable First, Differentiable... Rest>
GradientStore backward(const Loss& loss, const First& first, const Rest&... rest) {
  detail::require_loss<ShapeOf<Loss>, ElementOf<Loss>>();
  return detail::reaching_models("grad", detail::backward(loss.value(), detail::variables_of(first, rest...)), first,
                                 rest...);
}

/// The gradients in a model's parameters.
template <Expression Loss, Model M>
  requires(!Expression<M>)
GradientStore grad(const Loss& loss, const M& model) {
  return fusegrad::backward(loss, model);
}

/// The pair of `loss` and `grad(loss, x)`, which `compile` takes as it is.
template <Expression Loss, Differentiable X>
auto value_and_grad(const Loss& loss, const X& x) {
  return std::pair(typename Loss::Plain(loss), fusegrad::grad(loss, x));
}

/// The same for the loss `function(x)`.
template <Differentiable X, std::invocable<const X&> Function>
auto value_and_grad(const Function& function, const X& x) {
  return fusegrad::value_and_grad(function(x), x);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/derivatives/gradient_store-inl.hpp>
#endif
