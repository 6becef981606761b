// What `fit` adds to a checkpoint: how far its run has come, and what tells that run from others.
#pragma once

#include <fusegrad/core/version.hpp>
#include <fusegrad/train/detail/run.hpp>
#include <fusegrad/train/detail/saved.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::checkpoint {

inline constexpr const char* step_key = "fusegrad.step";
inline std::string fit_key(std::string_view name) { return fmt::format("fusegrad.fit.{}", name); }

/// The hash of a program holds for one minor version, since the next may build the same model from other operations.
inline constexpr std::int64_t program_version = (1000 * FUSEGRAD_VERSION_MAJOR) + FUSEGRAD_VERSION_MINOR;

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

inline std::vector<double> read_list(const SavedState& saved, std::string_view name, std::size_t count) {
  const auto found = saved.contents().tensors.find(fit_key(name));
  if (found == saved.contents().tensors.end() || found->second.type.shape != Dims{static_cast<std::int64_t>(count)})
    saved.fail(ErrorCode::bad_file, fmt::format("it has no list {} of {} numbers", fit_key(name), count));
  return found->second.to_vector<double>();
}

inline void add_run(Safetensors& contents, const Run& run) {
  const auto note = [&](std::string_view name, std::integral auto value) {
    contents.metadata[fit_key(name)] = std::to_string(value);
  };
  note("epochs", run.history.epochs.size());
  note("row", run.tally.rows);
  note("rows", run.batching.rows);
  note("batch", run.batching.batch);
  note("seed", run.batching.seed);
  note("shuffle", run.batching.shuffle ? 1 : 0);
  note("version", program_version);
  note("program", run.identity.program);
  note("data", run.identity.data);
  note("validation_program", run.identity.validation_program);
  note("validation_data", run.identity.validation_data);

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
  contents.tensors[fit_key("divisors")] = HostArray::of(run.tally.divisors, {std::ssize(run.tally.divisors)});
  contents.tensors[fit_key("first_rates")] = HostArray::of(run.first_rates, {std::ssize(run.first_rates)});
}

/// Puts a run that has not begun to where the saved one had come, whose state is staged.
class RunReader {
 public:
  RunReader(SavedState& saved, Run& run, bool allow_changes)
      : saved_(saved), run_(run), allow_changes_(allow_changes) {}

  void read() {
    run_.history.steps = saved_.number<std::int64_t>(step_key);
    if (!saved_.contents().metadata.contains(fit_key("epochs"))) return;  // saved by a loop of the user's own
    read_history();
    const Batching before{count("rows"), count("batch"), word("seed"), count("shuffle") != 0};
    if (count("row") != 0) read_unfinished_epoch(before);
    require_unchanged(before == run_.batching,
                      fmt::format("{}, and this one has {}", describe(before), describe(run_.batching)));
    if (saved_.format() == 1) return;
    compare_identities();
    settle_learning_rates();
  }

 private:
  static std::string describe(const Batching& batching) {
    return fmt::format("{} rows in batches of {}, {} with the seed {}", batching.rows, batching.batch,
                       batching.shuffle ? "shuffled" : "not shuffled", batching.seed);
  }

  [[nodiscard]] std::int64_t count(std::string_view name) const { return saved_.number<std::int64_t>(fit_key(name)); }
  [[nodiscard]] std::uint64_t word(std::string_view name) const { return saved_.number<std::uint64_t>(fit_key(name)); }

  void require_unchanged(bool holds, std::string_view what_it_had) const {
    if (holds || allow_changes_) return;
    saved_.fail(ErrorCode::invalid_option,
                fmt::format("its run had {}. To start afresh, give checkpoint_file another path or turn resume off. To "
                            "go on from the file all the same, set allow_changes",
                            what_it_had));
  }

  void read_history() {
    const std::vector<Scores> training = read_table(saved_, "training", count("epochs"), run_.tally.sums.size());
    const std::vector<Scores> validation = read_table(saved_, "validation", count("epochs"), run_.validation_scores);
    for (std::size_t i = 0; i < training.size(); ++i) run_.history.epochs.push_back({training[i], validation[i]});
  }

  void read_unfinished_epoch(const Batching& before) {
    if (before != run_.batching) {
      saved_.fail(ErrorCode::invalid_option,
                  fmt::format("it was saved in the middle of an epoch of {}, which cannot go on as one of {}",
                              describe(before), describe(run_.batching)));
    }
    Tally& tally = run_.tally;
    tally.rows = count("row");
    if (tally.rows >= before.rows || tally.rows % before.batch != 0)
      saved_.fail(ErrorCode::bad_file, fmt::format("no batch starts at its row {}", tally.rows));
    const Scores sums = read_table(saved_, "sums", 1, tally.sums.size()).front();
    tally.sums = sums.means;
    run_.seconds = sums.seconds;
    if (saved_.format() > 1) {
      tally.divisors = read_list(saved_, "divisors", tally.sums.size());
      return;
    }
    // Format 1 has weighed every score by its rows.
    std::ranges::fill(tally.divisors, static_cast<double>(count("summed_rows")));
    for (std::size_t i = 0; i < tally.sums.size(); ++i)
      tally.sums[i] /= tally.poolings[i] == plan::Pooling::sum ? static_cast<double>(before.batch) : 1;
  }

  void compare_identities() const {
    const Identity& own = run_.identity;
    require_unchanged(word("data") == own.data, "other training data");
    require_unchanged(word("validation_data") == own.validation_data, "other validation data");
    if (count("version") != program_version) return;
    require_unchanged(word("program") == own.program, "another step: its operations, constants or options differ");
    require_unchanged(word("validation_program") == own.validation_program, "another step for validation");
  }

  /// A callback may have changed a rate during the run, so the file's holds unless the program asks for a new one.
  void settle_learning_rates() {
    const std::vector<double> first = read_list(saved_, "first_rates", run_.first_rates.size());
    for (std::size_t i = 0; i < first.size(); ++i) {
      const Cell& cell = *run_.learning_rates[i];
      const HostArray own{cell.type, detail::read(cell)};
      HostArray& last = saved_.staged(run_.learning_rates[i]);
      double& rate = run_.first_rates[i];
      if (rate == first[i] || own == last) {
        rate = first[i];
      } else {
        require_unchanged(false, fmt::format("the learning rate {:.6g}, and this one has {:.6g}", first[i], rate));
        last = own;
      }
    }
  }

  SavedState& saved_;
  Run& run_;
  bool allow_changes_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::checkpoint
