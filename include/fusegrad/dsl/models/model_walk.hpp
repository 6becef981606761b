// Finds the state of a model by its paths, and refuses a model that holds state for which there is no path.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model_layout.hpp>
#include <fusegrad/dsl/models/model_parts.hpp>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

class Generator;

namespace detail {

struct Member {
  std::string path;
  Variable variable;
  bool trained;    ///< It is a parameter, though it may be frozen.
  bool generator;  ///< It is a random key, which is no part of what the model has learned.
};

inline std::string child_path(const std::string& parent, const std::string& name) {
  return parent.empty() || name.empty() ? parent + name : parent + "." + name;
}

template <ShapeType S, Element T, Name label>
std::string label_of(const State<S, T, label>& /*state*/) {
  return std::string(label.view());
}

/// A label takes the place of the member's own name.
inline std::string labelled(const std::string& path, const std::string& label) {
  return label.empty() ? path : path.substr(0, path.rfind('.') + 1) + label;
}

/// State that a part of a model reads without listing it, as a lambda reads a layer that it has captured.
struct Capture {
  std::string path;
  ir::Value state;
};

/// The state from which `result` is computed, other than by way of `argument`.
FUSEGRAD_FUNC std::vector<Capture> captures_of(const std::string& path, const ir::Value& result,
                                               const ir::Value& argument = {});

/// A member in which a model notes the captures that it sees when it is called.
struct Captures {
  mutable std::vector<Capture> seen;
};

/// Bytes of a model whose type does not tell whether they hold state.
struct BlindSpot {
  enum class Kind : std::uint8_t {
    inline_only,  ///< State may lie in them.
    object,       ///< They may also point to state.
    closure,      ///< They may also point to the model itself.
    unlisted,     ///< As for `object`, and a copy of the model cannot reach them.
  };

  std::string path;
  ObjectBytes bytes;
  Kind kind;
};

/// What a walk through a model has found.
struct Inventory {
  std::vector<Member> members;  ///< With tied ones repeated.
  std::vector<Capture> captures;
  std::vector<BlindSpot> blind_spots;
  std::vector<ObjectBytes> structs;
  bool has_vacancy = false;  ///< A container or a pointer for layers is empty, as it is after a move.
};

/// Throws if the model holds or uses state that is not among its members.
FUSEGRAD_FUNC void require_all_listed(const Inventory& model);
/// Throws if a move has left the model without any of its layers.
FUSEGRAD_FUNC void require_not_emptied(const Inventory& model);
/// "\"blocks.0\"", or "the model" for an empty path.
FUSEGRAD_FUNC std::string describe_part(const std::string& path);
[[noreturn]] FUSEGRAD_FUNC void refuse_derived_type(const std::string& path);

/// A lambda that captures something, or a `std::function`.
template <class M>
concept Closure = is_a<M, std::function> || (!std::is_aggregate_v<M> && !std::is_move_assignable_v<M>);

/// A class whose members cannot be told, and that is more than plain numbers.
template <class M>
concept Opaque =
    std::is_class_v<M> && !std::is_empty_v<M> && !Container<M> && !std::ranges::range<M> &&
    (std::is_aggregate_v<M> ? !std::is_copy_constructible_v<M> : Closure<M> || !std::is_trivially_copyable_v<M>);

struct OpaqueTypes {
  template <class T>
  static constexpr bool contains = Opaque<T> || std::is_polymorphic_v<T>;
};

template <class... Members>
inline constexpr int count_parts = (int{holds<Members, Parts>} + ... + 0);

class ModelWalker {
 public:
  template <class M>
  static Inventory inventory_of(const M& model) {
    ModelWalker walker;
    walker.visit_listed(model, "");
    require_all_listed(walker.found_);
    // An empty range is a model without layers, but a struct or a pointer is meant to have some.
    if constexpr (ListedStruct<M> || SmartPointer<M>) require_not_emptied(walker.found_);
    return std::move(walker.found_);
  }

 private:
  template <class M>
  void visit_listed(const M& part, const std::string& path) {
    if constexpr (StateLeaf<M>) {
      const Variable own = part.variable();
      found_.members.push_back({labelled(path, detail::label_of(part)),
                                own.settings->stack ? *own.settings->stack : own,
                                decltype(detail::is_trained(part))::value, std::same_as<M, Generator>});
      add_blind_spots(path, detail::unlisted_bytes(part), BlindSpot::Kind::unlisted);
    } else if constexpr (ListedStruct<M>) {
      visit_struct(part, path);
    } else if constexpr (Container<M> && holds<M, Parts>) {
      visit_items(part, path);
    } else {
      static_assert(!may_hold_state<M>(),
                    "this part of the model may hide layers that would not be trained or saved: hold them by their own "
                    "types in a struct with BOOST_HANA_ADAPT_STRUCT, not in a lambda or by a base class");
      visit_plain(part, path);
    }
  }

  template <ListedStruct M>
  void visit_struct(const M& part, const std::string& path) {
    if constexpr (std::is_polymorphic_v<M>) {
      if (typeid(part) != typeid(M)) refuse_derived_type(path);
    }
    // A pointer may lead back to a struct that it lies in.
    const TypedAddress object = detail::typed_address(part);
    if (std::ranges::count(open_, object) != 0) return;
    open_.push_back(object);
    found_.structs.push_back(detail::object_bytes(part));
    with_accessors<M>([&]<class... Accessors>(const Accessors&... member) {
      // NOLINTNEXTLINE(readability-redundant-string-cstr): most names are Hana's strings
      (visit_listed(boost::hana::second(member)(part), child_path(path, boost::hana::first(member).c_str())), ...);
      if constexpr (count_initializers<M>() > sizeof...(member)) {
        visit_fields<count_parts<ListedType<M, Accessors>...>>(part, path);
      }
    });
    add_blind_spots(path, detail::unlisted_bytes(part),
                    Decomposable<M> ? BlindSpot::Kind::inline_only : BlindSpot::Kind::unlisted);
    open_.pop_back();
  }

  template <int listed_parts, class M>
  void visit_fields(const M& part, const std::string& path) {
    if constexpr (Decomposable<M>) {
      detail::with_fields(part, [&]<class... Members>(Field<Members>... field) {
        static_assert(count_parts<Members...> <= listed_parts,
                      "a member of this model would not be trained or saved: list it in BOOST_HANA_ADAPT_STRUCT");
        ((std::is_reference_v<Members> ? void() : visit_plain(field.value, path)), ...);
      });
    }
  }

  template <Container M>
  void visit_items(const M& container, const std::string& path) {
    bool vacant = true;
    detail::for_each_item(container, [&](const std::string& name, const auto& item) {
      vacant = false;
      visit_listed(item, child_path(path, name));
    });
    found_.has_vacancy = found_.has_vacancy || vacant;
  }

  /// Looks for the places in which a member that is no part by its type could still have state.
  template <class M>
  void visit_plain(const M& member, const std::string& path) {
    if constexpr (std::same_as<M, Captures>) {
      for (const auto& [name, state] : member.seen) found_.captures.push_back({child_path(path, name), state});
    } else if constexpr (holds<M, Parts> || borrows<M> || !holds<M, OpaqueTypes>) {
      return;
    } else if constexpr (Expression<M>) {
      for (Capture& capture : captures_of(path, member.value())) found_.captures.push_back(std::move(capture));
    } else if constexpr (Container<M>) {
      detail::for_each_item(member, [&](const std::string&, const auto& item) { visit_plain(item, path); });
    } else if constexpr (std::is_polymorphic_v<M>) {
      // The size of a derived class is unknown, but its first member follows the base.
      const std::size_t size = sizeof(M) + (typeid(member) == typeid(M) ? 0 : 1);
      add_blind_spots(path, {{detail::object_bytes(member).data(), size}}, BlindSpot::Kind::inline_only);
    } else if constexpr (Opaque<M>) {
      add_blind_spots(path, {detail::object_bytes(member)},
                      Closure<M> ? BlindSpot::Kind::closure : BlindSpot::Kind::object);
    }
  }

  /// Passes over stretches that are too short for state or for a pointer.
  FUSEGRAD_FUNC void add_blind_spots(const std::string& path, const std::vector<ObjectBytes>& stretches,
                                     BlindSpot::Kind kind);

  Inventory found_;
  std::vector<TypedAddress> open_;  // the structs that are being visited
};

}  // namespace detail
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/models/model_walk-inl.hpp>
#endif
