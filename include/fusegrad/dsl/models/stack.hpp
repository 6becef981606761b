// Many models of one type, whose parameters lie side by side so that `vmap` runs them all in the kernels of one.
#pragma once

#include <boost/hana/define_struct.hpp>
#include <fusegrad/dsl/models/model.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// For each variable of the first of the `models`, one that holds its value in all of them. Generators stay single.
FUSEGRAD_FUNC VariableMap stacking(const std::vector<std::vector<Member>>& models);
/// From such a variable to one with the value of one model.
FUSEGRAD_FUNC Variable unstacked(const Variable& variable, std::int64_t index);

}  // namespace detail

/// Each parameter and statistic has the models along a new first axis, under the path "models." and its own.
template <int count, Model M>
struct Stack {
  static_assert(count > 0, "Stack: it needs at least one model");

  /// Each with first values of its own.
  Stack()
    requires std::default_initializable<M>
      : Stack(std::vector<M>(count)) {}
  /// These two copy the present values. Throws unless there are `count` models.
  explicit Stack(const std::vector<M>& all) : models(joined(all)) {}
  explicit Stack(const M& each)
      : models(detail::ModelCopier::mapped(each, detail::stacking({count, detail::all_members_of(each)}))) {}

  /// A copy of one of them, with its present values.
  [[nodiscard]] M at(std::int64_t index) const {
    if (index < 0 || index >= count)
      throw Error(ErrorCode::out_of_range,
                  "Stack: there is no model " + std::to_string(index) + " among " + std::to_string(count));
    return detail::ModelCopier::mapped(models,
                                       [index](const detail::Variable& x) { return detail::unstacked(x, index); });
  }

  BOOST_HANA_DEFINE_STRUCT(Stack, (M, models));

 private:
  static M joined(const std::vector<M>& all) {
    if (all.size() != count)
      throw Error(ErrorCode::shape_mismatch,
                  "Stack: it holds " + std::to_string(count) + " models, and was given " + std::to_string(all.size()));
    std::vector<std::vector<detail::Member>> members;
    members.reserve(count);
    for (const M& model : all) members.push_back(detail::all_members_of(model));
    return detail::ModelCopier::mapped(all.front(), detail::stacking(members));
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/models/stack-inl.hpp>
#endif
