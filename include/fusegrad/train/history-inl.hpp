#pragma once

#include <algorithm>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/file.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/io/escape.hpp>
#include <fusegrad/train/history.hpp>
#include <limits>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// One score in every epoch; empty if this side has no such score.
inline std::vector<double> values_of(const History& history, Scores Epoch::* side, std::size_t score) {
  std::vector<double> values;
  for (const Epoch& epoch : history.epochs) {
    if (score < (epoch.*side).means.size()) values.push_back((epoch.*side).means[score]);
  }
  return values;
}

/// Those of training, and then those of validation.
inline std::vector<Curve> all_series(const History& history) {
  std::vector<Curve> all;
  for (const auto side : {&Epoch::training, &Epoch::validation}) {
    for (std::size_t score = 0; score < history.names.size(); ++score) {
      const std::string prefix(side == &Epoch::validation ? validation_prefix : "");
      Curve series{prefix + history.names[score], values_of(history, side, score)};
      if (!series.values.empty()) all.push_back(std::move(series));
    }
  }
  return all;
}

}  // namespace detail

FUSEGRAD_FUNC std::vector<double> History::series(std::string_view name) const {
  if (epochs.empty()) return {};
  std::vector<std::string> known;
  for (Curve& series : detail::all_series(*this)) {
    if (series.name == name) return std::move(series.values);
    known.push_back(series.name);
  }
  throw Error(ErrorCode::invalid_option,
              fmt::format("the history has no series \"{}\"; it has: {}", name, fmt::join(known, ", ")));
}

FUSEGRAD_FUNC std::size_t History::best(double margin) const {
  if (epochs.empty()) throw Error(ErrorCode::reduction_failed, "the history has no epoch, and so no best one");
  std::size_t best = 0;
  double least = std::numeric_limits<double>::infinity();
  for (std::size_t i = 0; i < epochs.size(); ++i) {
    if (const double loss = epochs[i].judged().loss(); loss < least - margin) {
      best = i;
      least = loss;
    }
  }
  return best;
}

FUSEGRAD_FUNC void write_csv(const std::filesystem::path& path, const History& history) {
  const std::vector<Curve> columns = detail::all_series(history);
  std::string text = "epoch";
  for (const Curve& column : columns) text += ',' + detail::csv_text(column.name);
  text += ",seconds\n";
  for (std::size_t i = 0; const Epoch& epoch : history.epochs) {
    text += std::to_string(i + 1);
    for (const Curve& column : columns) text += fmt::format(",{}", column.values.at(i));
    text += fmt::format(",{:.6f}\n", epoch.training.seconds + epoch.validation.seconds);
    ++i;
  }
  detail::AtomicFile file(path);
  file.write_text(text);
  file.commit();
}

FUSEGRAD_FUNC void write_svg(const std::filesystem::path& path, const History& history, const PlotOptions& options) {
  std::vector<Chart> charts;
  charts.reserve(history.names.size());
  for (std::size_t score = 0; score < history.names.size(); ++score) {
    charts.push_back({history.names[score],
                      "epoch",
                      {{"training", detail::values_of(history, &Epoch::training, score)},
                       {"validation", detail::values_of(history, &Epoch::validation, score)}}});
  }
  write_svg(path, charts, options);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
