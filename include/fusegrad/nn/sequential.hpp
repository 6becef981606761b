// Layers one after the other, and the commonest functions as layers for that.
#pragma once

#include <algorithm>
#include <boost/hana/pair.hpp>
#include <boost/hana/tuple.hpp>
#include <concepts>
#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/dsl/operations/views.hpp>
#include <fusegrad/nn/activations.hpp>
#include <iterator>
#include <string>
#include <tuple>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::nn {

/// A layer is anything that can be called with a tensor, a lambda too. Each is named by its place, as in "0.weight".
///
/// The type of a lambda does not tell what it has captured. A call therefore notes the state that each lambda reads, so
/// that a model with a layer hidden in one is refused.
template <std::move_constructible... Layers>
class Sequential {
 public:
  Sequential() : Sequential(Sizes()) {}
  Sequential(const Sizes& sizes)            // NOLINT(*-explicit-*): as for Linear
      : layers_{make<Layers>(sizes)...} {}  // braces, so that the layers take their seeds in order
  explicit Sequential(Layers... layers) : layers_(std::move(layers)...) {}
  explicit Sequential(detail::Captures captures, Layers... layers)
      : layers_(std::move(layers)...), captures_(std::move(captures)) {}

  template <std::size_t place>
  [[nodiscard]] auto& at() {
    return std::get<place>(layers_);
  }
  template <std::size_t place>
  [[nodiscard]] const auto& at() const {
    return std::get<place>(layers_);
  }

  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const {
    captures_.seen.clear();
    return from<0>(x);
  }

  using FullyListed = Sequential;
  struct hana_accessors_impl {  // NOLINT(readability-identifier-naming): Hana looks for this name
    static auto apply() { return accessors(std::index_sequence_for<Layers...>()); }
  };

 private:
  template <class Layer>
  static Layer make(const Sizes& sizes) {
    if constexpr (std::convertible_to<Sizes, Layer>) {
      return sizes;
    } else {
      return Layer();
    }
  }

  template <std::size_t... place>
  static auto accessors(std::index_sequence<place...>) {
    return boost::hana::make_tuple(
        boost::hana::make_pair(std::string(), [](const Sequential& self) -> const auto& { return self.captures_; }),
        boost::hana::make_pair(std::to_string(place),
                               [](const Sequential& self) -> const auto& { return self.template at<place>(); })...);
  }

  template <std::size_t place, Expression X>
  [[nodiscard]] auto from(const X& x) const {
    if constexpr (place + 1 == sizeof...(Layers)) {
      return call<place>(x);
    } else {
      return from<place + 1>(call<place>(x));
    }
  }

  template <std::size_t place, Expression X>
  [[nodiscard]] auto call(const X& x) const {
    auto y = at<place>()(x);
    if constexpr (Expression<decltype(y)> && !Model<std::tuple_element_t<place, std::tuple<Layers...>>>) {
      std::ranges::move(detail::captures_of(std::to_string(place), y.value(), x.value()),
                        std::back_inserter(captures_.seen));
    }
    return y;
  }

  std::tuple<Layers...> layers_;
  detail::Captures captures_;
};

struct Identity {
  template <Expression X>
  typename X::Plain operator()(const X& x) const {
    return x;
  }
};
struct ReLU {
  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return relu(x); }
};
struct GELU {
  GeluForm form = GeluForm::exact;
  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return gelu(x, form); }
};
struct SiLU {
  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return silu(x); }
};
struct Sigmoid {
  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return sigmoid(x); }
};
struct Tanh {
  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return fusegrad::tanh(x); }
};
struct Flatten {
  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return flatten(x); }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::nn
