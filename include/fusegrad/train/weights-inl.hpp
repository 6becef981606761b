#pragma once

#include <fusegrad/core/visit.hpp>
#include <fusegrad/train/detail/saved.hpp>
#include <fusegrad/train/weights.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// Reals stay reals, and integers stay integers.
inline HostArray converted_for(const NamedCell& weight, HostArray value, const SavedState& saved) {
  const ElementType wanted = weight.cell->type.element;
  if (value.type.element == wanted || is_real(value.type.element) != is_real(wanted)) return value;
  try {
    return visit_element(wanted, [&]<Element T>(T) { return value.as<T>(); });
  } catch (const Error& error) {
    saved.fail(error.code(), fmt::format("{}: {}", weight.name, error.message()));
  }
}

}  // namespace detail

FUSEGRAD_FUNC void save_weights(const std::filesystem::path& path, const Weights& weights, const SaveOptions& options) {
  Safetensors contents = detail::present_values(weights.members, options.allow_nan);
  contents.metadata = {{"format", "pt"}};  // the layout, which some loaders ask about
  write_safetensors(path, contents);
}

FUSEGRAD_FUNC Unmatched load_weights(const std::filesystem::path& path, const Weights& weights,
                                     const LoadOptions& options) {
  detail::SavedState saved(path);
  if (options.rename) saved.rename(options.rename);
  for (const detail::NamedCell& weight : weights.members) {
    if (saved.is_checkpoint() && saved.contents().tensors.contains(weight.name + "#2")) {
      saved.fail(ErrorCode::bad_binding, fmt::format("several models in this checkpoint have a {}", weight.name));
    }
    if (std::optional<HostArray> value = saved.take(weight, options.transposed && options.transposed(weight.name))) {
      saved.stage(weight, detail::converted_for(weight, std::move(*value), saved));
    }
  }
  Unmatched unmatched;
  for (const detail::NamedCell& weight : weights.members) {
    if (!saved.is_staged(weight)) unmatched.missing.push_back(weight.name);
  }
  if (!saved.is_checkpoint()) unmatched.unexpected = saved.left_over();
  if (options.strict) saved.require_none(unmatched.missing, unmatched.unexpected);
  saved.commit();
  return unmatched;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
