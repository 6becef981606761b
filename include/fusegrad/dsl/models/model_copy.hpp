// Copies of a model. State has no copy constructor, and so neither has a model: its copy is made member by member.
#pragma once

#include <concepts>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model_layout.hpp>
#include <fusegrad/dsl/models/model_parts.hpp>
#include <fusegrad/dsl/models/model_walk.hpp>
#include <map>
#include <memory>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

enum class CopyKind : std::uint8_t {
  clone,
  tie,
  evaluating,
  scratch,  ///< State without a value, for a constructor that may do anything to its arguments.
};

/// Throws if a copy of this kind would lose a member, or would still go through the original.
FUSEGRAD_FUNC void require_copyable(const Inventory& model, CopyKind kind);
/// Copies the `stretches` of the object at `from` to the same places of the object at `to`.
FUSEGRAD_FUNC void copy_stretches(const std::vector<ObjectBytes>& stretches, const void* from, void* to);
[[noreturn]] FUSEGRAD_FUNC void refuse_cycle();

using VariableMap = std::function<Variable(const Variable&)>;

/// The types that a copy has to reach.
struct PartsAndModes {
  template <class T>
  static constexpr bool contains = Parts::contains<T> || std::same_as<T, Mode>;
};

/// The elements of a C array, which take an initializer each, or else the member itself.
template <class Declared>
auto elements_of(Field<Declared> field) {
  if constexpr (std::is_array_v<Declared>) {
    return [&]<std::size_t... i>(std::index_sequence<i...>) {
      return std::tuple_cat(detail::elements_of(Field<std::remove_extent_t<Declared>>{field.value[i]})...);
    }(std::make_index_sequence<std::extent_v<Declared>>());
  } else {
    return std::tuple<Field<Declared>>(field);
  }
}

// The elements of a C array and the members of a base stand in initializer lists without braces of their own.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-braces"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

class ModelCopier {
 public:
  template <class M>
  static M copy_of(const M& model, CopyKind kind) {
    require_copyable(ModelWalker::inventory_of(model), kind);
    return ModelCopier(kind).copy(model);
  }

  /// A copy with what `map` makes of each variable.
  template <class M>
  static M mapped(const M& model, VariableMap map) {
    require_copyable(ModelWalker::inventory_of(model), CopyKind::clone);
    return ModelCopier(CopyKind::clone, std::move(map)).copy(model);
  }

 private:
  explicit ModelCopier(CopyKind kind, VariableMap map = duplicate) : kind_(kind), map_(std::move(map)) {}

  FUSEGRAD_FUNC Variable copy_variable(const Variable& variable);

  template <class M>
  M copy(const M& part) {
    if constexpr (StateLeaf<M>) {
      M state(copy_variable(part.variable()));
      copy_stretches(detail::unlisted_bytes(part), std::addressof(part), std::addressof(state));
      return state;
    } else if constexpr (std::same_as<M, Mode>) {
      return kind_ == CopyKind::evaluating ? Mode::evaluation : part;
    } else if constexpr (!holds<M, PartsAndModes>) {
      return copy_plain(part);
    } else if constexpr (Container<M> && !ListedStruct<M>) {
      return copy_container(part);
    } else if constexpr (Decomposable<M>) {
      return copy_aggregate(part);
    } else {
      static_assert(ListedStruct<M>, "this part of the model cannot be copied: list it in BOOST_HANA_ADAPT_STRUCT");
      return copy_listed(part);
    }
  }

  template <class M>
  static M copy_plain(const M& member) {
    if constexpr (std::is_copy_constructible_v<M>) {
      return member;
    } else if constexpr (requires { M(member.load()); }) {
      return M(member.load());
    } else if constexpr (requires { M().try_lock(); }) {
      return M();
    } else {
      constexpr bool owns_a_value = requires {
        requires !std::is_polymorphic_v<Pointee<M>>;
        requires std::is_copy_constructible_v<Pointee<M>>;
        M(std::make_unique<Pointee<M>>(*member));
      };
      static_assert(owns_a_value, "a member of this model cannot be copied: hold it by a std::shared_ptr");
      if constexpr (owns_a_value) return member ? std::make_unique<Pointee<M>>(*member) : nullptr;
    }
  }

  template <Container M>
  M copy_container(const M& items) {
    static_assert(
        !borrows<M>,
        "a model that only points to a layer cannot be copied: hold the layer by value or by a smart pointer");
    if constexpr (borrows<M>) {
      return items;
    } else if constexpr (is_a<M, std::optional>) {
      return items ? M(std::in_place, copy(*items)) : M();
    } else if constexpr (is_a<M, std::unique_ptr>) {
      return items ? std::make_unique<Pointee<M>>(copy(*items)) : nullptr;
    } else if constexpr (is_a<M, std::shared_ptr>) {
      return items ? copy_shared(*items) : nullptr;
    } else if constexpr (is_a<M, std::variant>) {
      return std::visit([&]<class Item>(const Item& item) { return M(std::in_place_type<Item>, copy(item)); }, items);
    } else if constexpr (requires { std::tuple_size<M>::value; }) {
      return std::apply([&](const auto&... item) { return M{copy(item)...}; }, items);
    } else {
      M copies;
      for (const auto& item : items) {
        if constexpr (Dictionary<M>) {
          copies.emplace(item.first, copy(item.second));
        } else {
          copies.push_back(copy(item));
        }
      }
      return copies;
    }
  }

  /// Pointers that share an object share its copy.
  template <class T>
  std::shared_ptr<T> copy_shared(const T& object) {
    const auto [entry, is_new] = shared_.try_emplace(detail::typed_address(object));
    if (is_new) entry->second = std::make_shared<T>(copy(object));
    if (!entry->second) refuse_cycle();
    return std::static_pointer_cast<T>(entry->second);
  }

  /// Every member is reached, whether it is listed or not.
  template <Decomposable M>
  M copy_aggregate(const M& part) {
    return detail::with_fields(part, [&](auto... field) {
      return std::apply([&](auto... element) { return M{copy_field(element)...}; },
                        std::tuple_cat(detail::elements_of(field)...));
    });
  }

  template <class Declared>
  decltype(auto) copy_field(Field<Declared> field) {
    if constexpr (std::is_reference_v<Declared>) {
      return (field.value);
    } else {
      return copy(field.value);
    }
  }

  /// What a constructor does with its arguments is unknown, so it only provides an object. Each listed member of that
  /// object is then replaced. `require_copyable` has seen that the other bytes can be copied as they are.
  template <ListedStruct M>
  M copy_listed(const M& part) {
    static_assert(std::is_move_constructible_v<M>,
                  "to be copied, a model with a constructor must be movable: default its move constructor");
    return with_accessors<M>([&](const auto&... member) {
      M result = any_object(part, boost::hana::second(member)(part)...);
      if (kind_ == CopyKind::scratch) return result;
      (replace(boost::hana::second(member)(result), boost::hana::second(member)(part)), ...);
      copy_stretches(detail::unlisted_bytes(part), std::addressof(part), std::addressof(result));
      return result;
    });
  }

  template <ListedStruct M, class... Listed>
  static M any_object(const M& like, const Listed&... listed) {
    if constexpr (count_parts<Listed...> == 0 && std::is_copy_constructible_v<M>) {
      return like;
    } else if constexpr (requires { M{std::declval<Listed>()...}; }) {
      ModelCopier scratch(CopyKind::scratch);
      return M{scratch.copy(listed)...};
    } else {
      static_assert(std::is_default_constructible_v<M>,
                    "to be copied, this model needs a default constructor or one that takes its listed members");
      return M();
    }
  }

  template <class T>
  void replace(const T& member, const T& original) {
    auto& place = const_cast<T&>(member);  // accessors give constant members, but the object is our own
    if constexpr (std::is_array_v<T>) {
      for (std::size_t i = 0; i < std::extent_v<T>; ++i) replace(member[i], original[i]);
    } else if constexpr (!std::is_empty_v<T>) {
      // A lambda cannot be assigned to.
      T replacement = copy(original);
      std::destroy_at(std::addressof(place));
      std::construct_at(std::addressof(place), std::move(replacement));
    }
  }

  CopyKind kind_;
  VariableMap map_;  // for a clone
  std::unordered_map<const ir::Node*, Variable> clones_;
  std::map<TypedAddress, std::shared_ptr<void>> shared_;  // null while the copy is being made
};

#pragma GCC diagnostic pop

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/models/model_copy-inl.hpp>
#endif
