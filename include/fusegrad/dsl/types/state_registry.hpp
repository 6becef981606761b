// Where each `State` object lies in memory. C++ cannot list the members of a class or the captures of a lambda, but the
// state that lies within their bytes can be looked up here.
#pragma once

#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/pinned.hpp>
#include <fusegrad/dsl/types/initializers.hpp>
#include <fusegrad/ir/node.hpp>
#include <memory>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// What a `State` is, apart from its type.
struct Variable {
  struct Settings {
    Initializer initial;
    bool parameter = false;
    bool frozen = false;
    std::string label{};
    /// In a `Stack`, a model's variable only stands for this one, whose first axis counts the models.
    std::shared_ptr<const Variable> stack{};
    bool is_stack = false;
  };

  ir::Value node;
  std::shared_ptr<Settings> settings;  ///< Shared by what is tied.
};

/// The variable of one `State` object, linked into a list of all of them. Linking allocates nothing, so a move cannot
/// fail.
class RegisteredVariable : Pinned {
 public:
  FUSEGRAD_FUNC RegisteredVariable(const void* owner, Variable variable) noexcept;
  FUSEGRAD_FUNC ~RegisteredVariable();

  /// Throws if the owner has been moved from.
  [[nodiscard]] FUSEGRAD_FUNC const Variable& get() const;
  FUSEGRAD_FUNC Variable exchange(Variable variable) noexcept;

  /// Passes over owners that have been moved from. It holds the list's lock, so `visit` must not make or move state.
  FUSEGRAD_FUNC static void for_each(const std::function<void(const void* owner, const Variable&)>& visit);

 private:
  struct List;
  FUSEGRAD_FUNC static List& list();

  const void* owner_;
  Variable variable_;
  List* list_;  // each shared library that hides its symbols has a list of its own
  RegisteredVariable* previous_ = nullptr;
  RegisteredVariable* next_ = nullptr;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/types/state_registry-inl.hpp>
#endif
