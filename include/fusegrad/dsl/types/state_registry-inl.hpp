#pragma once

#include <fusegrad/core/error.hpp>
#include <fusegrad/dsl/types/state_registry.hpp>
#include <mutex>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

struct RegisteredVariable::List {
  std::mutex mutex;
  RegisteredVariable* first = nullptr;
};

FUSEGRAD_FUNC RegisteredVariable::List& RegisteredVariable::list() {
  static auto* const all = new List();  // never destroyed, because a static model may outlive any other static
  return *all;
}

FUSEGRAD_FUNC RegisteredVariable::RegisteredVariable(const void* owner, Variable variable) noexcept
    : owner_(owner), variable_(std::move(variable)), list_(&list()) {
  const std::scoped_lock lock(list_->mutex);
  next_ = std::exchange(list_->first, this);
  if (next_ != nullptr) next_->previous_ = this;
}

FUSEGRAD_FUNC RegisteredVariable::~RegisteredVariable() {
  const std::scoped_lock lock(list_->mutex);
  (previous_ != nullptr ? previous_->next_ : list_->first) = next_;
  if (next_ != nullptr) next_->previous_ = previous_;
}

FUSEGRAD_FUNC const Variable& RegisteredVariable::get() const {
  if (variable_.node) return variable_;
  throw Error(ErrorCode::not_initialized,
              "this model or state has been moved from: use the one that it was moved to, or share it with fg::tie");
}

FUSEGRAD_FUNC Variable RegisteredVariable::exchange(Variable variable) noexcept {
  const std::scoped_lock lock(list_->mutex);
  return std::exchange(variable_, std::move(variable));
}

FUSEGRAD_FUNC void RegisteredVariable::for_each(const std::function<void(const void*, const Variable&)>& visit) {
  const std::scoped_lock lock(list().mutex);
  for (const RegisteredVariable* entry = list().first; entry != nullptr; entry = entry->next_) {
    if (entry->variable_.node) visit(entry->owner_, entry->variable_);
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
