#pragma once

#include <algorithm>
#include <cmath>
#include <fusegrad/train/checkpoint.hpp>
#include <fusegrad/train/detail/saved_run.hpp>
#include <system_error>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail::checkpoint {

inline Safetensors contents_of(const States& states, std::int64_t step, bool allow_nan) {
  if (step < 0) throw Error(ErrorCode::invalid_option, fmt::format("save: step is {}, and must be at least 0", step));
  Safetensors contents = present_values(named_in_order(states.ordered_cells()), allow_nan);
  contents.metadata = {{checkpoint_key, std::to_string(checkpoint_version)}, {step_key, std::to_string(step)}};
  return contents;
}

/// Format 1 has less state for `accumulate`: the number of calls in the round, and one sum of gradients for each
/// parameter. `calls` is the first of these, for the optimizer that was constructed last before this state.
inline std::optional<HostArray> added_since_format_1(const NamedCell& state, const std::optional<HostArray>& calls) {
  if (!calls) return std::nullopt;
  if (state.name.starts_with("accumulated.unweighed")) return calls;
  if (!state.name.starts_with("accumulated.sum") && state.name.find(".gradient_sum") == std::string::npos)
    return std::nullopt;
  const TensorType& type = state.cell->type;
  return HostArray{type, std::vector<std::byte>(static_cast<std::size_t>(byte_count(type).factor()))};
}

inline void stage_all(SavedState& saved, const States& states) {
  if (!saved.is_checkpoint())
    saved.fail(ErrorCode::bad_file, "it is no checkpoint. Weights alone are for load_weights");
  const bool is_format_1 = saved.format() == 1;
  std::vector<std::string> missing;
  std::optional<HostArray> calls;
  std::vector<NamedCell> named = is_format_1 ? named_apart(states.cells()) : named_in_order(states.ordered_cells());
  // An error then names a weight, rather than its optimizer's state.
  std::ranges::sort(named, {}, [](const NamedCell& state) { return state.cell->serial; });
  for (const NamedCell& state : named) {
    std::optional<HostArray> value = saved.take(state);
    if (is_format_1 && (state.name == "accumulated" || state.name.starts_with("accumulated#"))) calls = value;
    if (!value) value = added_since_format_1(state, calls);
    value ? saved.stage(state, std::move(*value)) : missing.push_back(state.name);
  }
  // A parameter that no row has a say in, as one that only a penalty uses, needs no sum any more.
  std::vector<std::string> left_over = saved.left_over();
  if (calls) std::erase_if(left_over, [](const auto& name) { return name.find(".gradient_sum") != std::string::npos; });
  saved.require_none(missing, left_over);
}

}  // namespace detail::checkpoint

FUSEGRAD_FUNC void save_checkpoint(const std::filesystem::path& path, const States& states, const Bookmark& bookmark,
                                   const SaveOptions& options) {
  Safetensors contents = detail::checkpoint::contents_of(states, bookmark.step, options.allow_nan);
  for (const auto& [name, text] : bookmark.notes) {
    if (name.starts_with(detail::reserved_prefix)) {
      throw Error(ErrorCode::invalid_option,
                  fmt::format("save: the name {} is reserved for the format", detail::excerpt(name)));
    }
    contents.metadata.emplace(name, text);
  }
  write_safetensors(path, contents);
}

FUSEGRAD_FUNC Bookmark load_checkpoint(const std::filesystem::path& path, const States& states) {
  detail::SavedState saved(path);
  detail::checkpoint::stage_all(saved, states);
  Bookmark bookmark{saved.number<std::int64_t>(detail::checkpoint::step_key), saved.contents().metadata};
  std::erase_if(bookmark.notes, [](const auto& note) { return note.first.starts_with(detail::reserved_prefix); });
  saved.commit();
  return bookmark;
}

FUSEGRAD_FUNC Checkpointer checkpoint_file(const std::filesystem::path& path, const CheckpointOptions& options) {
  namespace format = detail::checkpoint;
  if (std::isnan(options.every_seconds) || options.every_seconds < 0) {
    throw Error(ErrorCode::invalid_option,
                fmt::format("checkpoint_file: every_seconds is {}, and must be at least 0", options.every_seconds));
  }
  const auto resume = [path, options](const States& states, detail::Run& run) {
    if (!options.only_on_interrupt) const detail::AtomicFile trial(path);  // better refused now than after an hour
    for (const auto& cell : run.learning_rates)
      run.first_rates.push_back(HostArray{cell->type, read(*cell)}.to_vector<double>().front());
    std::error_code ignored;  // reading says why
    if (!options.resume || status(path, ignored).type() == std::filesystem::file_type::not_found) return false;
    detail::SavedState saved(path);
    format::stage_all(saved, {states, options.also});
    format::RunReader(saved, run, options.allow_changes).read();
    saved.commit();
    return true;
  };
  const auto save = [path, options](const States& states, const detail::Run& run) {
    Safetensors contents = format::contents_of({states, options.also}, run.history.steps, options.allow_nan);
    format::add_run(contents, run);
    write_safetensors(path, contents);
  };
  return {detail::in_quotes(path), options.every_seconds, options.only_on_interrupt, resume, save, options.also};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
