#pragma once

#include <algorithm>
#include <cmath>
#include <fusegrad/train/checkpoint.hpp>
#include <fusegrad/train/detail/saved.hpp>
#include <system_error>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail::checkpoint {

inline constexpr const char* step_key = "fusegrad.step";
inline std::string fit_key(std::string_view name) { return fmt::format("fusegrad.fit.{}", name); }

inline Safetensors contents_of(const States& states, std::int64_t step) {
  if (step < 0) throw Error(ErrorCode::invalid_option, fmt::format("save: step is {}, and must be at least 0", step));
  Safetensors contents = present_values(named_apart(states.cells()));
  contents.metadata = {{checkpoint_key, std::to_string(checkpoint_version)}, {step_key, std::to_string(step)}};
  return contents;
}

inline void stage_all(SavedState& saved, const States& states) {
  if (!saved.is_checkpoint())
    saved.fail(ErrorCode::bad_file, "it is no checkpoint. Weights alone are for load_weights");
  std::vector<std::string> missing;
  for (const NamedCell& state : named_apart(states.cells())) {
    if (std::optional<HostArray> value = saved.take(state)) {
      saved.stage(state, std::move(*value));
    } else {
      missing.push_back(state.name);
    }
  }
  saved.require_none(missing, saved.left_over());
}

// Scores are kept as tables of float64, with a row for each pass: its scores, and then its seconds.

inline HostArray table_of(std::span<const Scores> passes, std::size_t scores) {
  std::vector<double> values;
  for (const auto& [means, seconds] : passes) {
    values.insert(values.end(), means.begin(), means.end());
    values.push_back(seconds);
  }
  return HostArray::of(values, {std::ssize(passes), static_cast<std::int64_t>(scores) + 1});
}

inline std::vector<Scores> read_table(const SavedState& saved, std::string_view name, std::int64_t rows,
                                      std::size_t scores) {
  const auto found = saved.contents().tensors.find(fit_key(name));
  if (found == saved.contents().tensors.end() || found->second.type.shape.size() != 2 ||
      found->second.type.shape[0] != rows) {
    saved.fail(ErrorCode::bad_file, fmt::format("it has no table {} of {} rows", fit_key(name), rows));
  }
  const std::int64_t width = found->second.type.shape[1].factor();
  if (std::cmp_not_equal(width - 1, scores)) {
    saved.fail(ErrorCode::invalid_option, fmt::format("its run had {} {} scores, and this one has {}", width - 1,
                                                      name == "validation" ? name : "training", scores));
  }
  const std::vector<double> values = found->second.to_vector<double>();
  std::vector<Scores> passes;
  for (auto row = values.begin(); row != values.end(); row += width) {
    passes.push_back({{row, row + width - 1}, row[width - 1]});
  }
  return passes;
}

inline void add_run(Safetensors& contents, const Run& run) {
  const auto note = [&](std::string_view name, std::integral auto value) {
    contents.metadata[fit_key(name)] = std::to_string(value);
  };
  note("epochs", run.history.epochs.size());
  note("row", run.tally.rows);
  note("summed_rows", run.tally.summed_rows);
  note("rows", run.batching.rows);
  note("batch", run.batching.batch);
  note("seed", run.batching.seed);
  note("shuffle", run.batching.shuffle ? 1 : 0);

  std::vector<Scores> training;
  std::vector<Scores> validation;
  for (const Epoch& epoch : run.history.epochs) {
    training.push_back(epoch.training);
    validation.push_back(epoch.validation);
  }
  const std::size_t scores = run.tally.sums.size();
  contents.tensors[fit_key("training")] = table_of(training, scores);
  contents.tensors[fit_key("validation")] = table_of(validation, run.validation_scores);
  contents.tensors[fit_key("sums")] = table_of(std::vector<Scores>{{run.tally.sums, run.seconds}}, scores);
}

inline std::string describe(const Batching& batching) {
  return fmt::format("{} rows in batches of {}, {} with the seed {}", batching.rows, batching.batch,
                     batching.shuffle ? "shuffled" : "not shuffled", batching.seed);
}

/// `run` has not begun, and says what the saved one must have been like.
inline void read_run(const SavedState& saved, Run& run) {
  run.history.steps = saved.number<std::int64_t>(step_key);
  if (!saved.contents().metadata.contains(fit_key("epochs"))) return;  // saved by a loop of the user's own
  const auto count = [&](std::string_view name) { return saved.number<std::int64_t>(fit_key(name)); };

  const std::size_t scores = run.tally.sums.size();
  const std::vector<Scores> training = read_table(saved, "training", count("epochs"), scores);
  const std::vector<Scores> validation = read_table(saved, "validation", count("epochs"), run.validation_scores);
  for (std::size_t i = 0; i < training.size(); ++i) run.history.epochs.push_back({training[i], validation[i]});
  if (count("row") == 0) return;

  const Batching before{count("rows"), count("batch"), saved.number<std::uint64_t>(fit_key("seed")),
                        count("shuffle") != 0};
  if (before != run.batching) {
    saved.fail(ErrorCode::invalid_option,
               fmt::format("it was saved in the middle of an epoch of {}, which cannot go on as one of {}",
                           describe(before), describe(run.batching)));
  }
  if (count("row") >= before.rows || count("row") % before.batch != 0) {
    saved.fail(ErrorCode::bad_file, fmt::format("no batch starts at its row {}", count("row")));
  }
  const Scores sums = read_table(saved, "sums", 1, scores).front();
  run.tally = {sums.means, count("row"), count("summed_rows")};
  run.seconds = sums.seconds;
}

/// The loss shows a NaN in the weights only a step later, by when it would have replaced the last good checkpoint.
inline void require_no_nan(const Safetensors& contents, std::int64_t step) {
  for (const auto& [name, tensor] : contents.tensors) {
    if (!is_real(tensor.type.element)) continue;
    if (std::ranges::none_of(tensor.to_vector<float>(), [](float value) { return std::isnan(value); })) continue;
    throw Error(ErrorCode::not_finite,
                fmt::format("fit: {} holds NaN after step {}, so no checkpoint is saved", name, step));
  }
}

}  // namespace detail::checkpoint

FUSEGRAD_FUNC void save_checkpoint(const std::filesystem::path& path, const States& states, const Bookmark& bookmark) {
  Safetensors contents = detail::checkpoint::contents_of(states, bookmark.step);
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
    std::error_code ignored;                                               // reading says why
    if (!options.resume || status(path, ignored).type() == std::filesystem::file_type::not_found) return false;
    detail::SavedState saved(path);
    format::stage_all(saved, {states, options.also});
    format::read_run(saved, run);
    saved.commit();
    return true;
  };
  const auto save = [path, options](const States& states, const detail::Run& run) {
    Safetensors contents = format::contents_of({states, options.also}, run.history.steps);
    format::require_no_nan(contents, run.history.steps);
    format::add_run(contents, run);
    write_safetensors(path, contents);
  };
  return {detail::in_quotes(path), options.every_seconds, options.only_on_interrupt, resume, save, options.also};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
