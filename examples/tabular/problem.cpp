#include "problem.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <map>
#include <set>
#include <sstream>
#include <stdexcept>

namespace fg = fusegrad;

namespace {

using Column = std::vector<double>;

/// NaN stands for a missing value.
Column numbers_in(const fg::Table& table, const std::string& name) {
  Column values = table.numbers<double>({name}).to_vector<double>();
  const auto huge = std::ranges::find_if(values, [](double value) { return std::abs(value) > 1e150; });
  if (huge == values.end()) return values;
  throw std::runtime_error("line " + std::to_string(table.line(huge - values.begin())) + ": \"" + name +
                           "\" is too large");
}

/// Gives the values a mean of 0, which the missing ones take, and a deviation of 1. Returns the deviation from before.
double standardize(Column& values) {
  double count = 0;
  double mean = 0;
  double squares = 0;
  for (const double value : values) {
    if (std::isnan(value)) continue;
    const double distance = value - mean;
    mean += distance / ++count;
    squares += distance * (value - mean);
  }
  const double deviation = std::sqrt(squares / count);
  for (double& value : values) value = std::isnan(value) || deviation == 0 ? 0 : (value - mean) / deviation;
  return deviation;
}

template <class T>
Column one_where(const std::vector<T>& values, const std::predicate<T> auto& holds) {
  Column marks(values.size());
  std::ranges::transform(values, marks.begin(), holds);
  return marks;
}

/// Shown so that a slip of the pen, which makes a value of its own, does not go unseen.
std::string listed(const std::vector<std::string>& texts) {
  constexpr std::size_t most = 8;
  std::ostringstream out;
  for (std::size_t i = 0; i < std::min(most, texts.size()); ++i) out << (i == 0 ? "" : ", ") << std::quoted(texts[i]);
  if (texts.size() > most) out << " and " << texts.size() - most << " more";
  return out.str();
}

/// Text that hardly repeats, such as names, gives none.
std::vector<Column> features_of(const fg::Table& table, const std::string& name) {
  std::vector<Column> features;
  if (table.is_numeric(name)) {
    Column values = numbers_in(table, name);
    const auto is_missing = [](double value) { return std::isnan(value); };
    if (std::ranges::any_of(values, is_missing)) features.push_back(one_where(values, is_missing));
    standardize(values);
    features.push_back(std::move(values));
    return features;
  }
  const std::vector<std::string_view> texts = table.texts(name);
  std::map<std::string_view, std::int64_t> counts;
  for (const std::string_view text : texts) ++counts[text];
  std::vector<std::string> rare;
  for (const auto& [text, count] : counts) {
    if (count < std::max<std::int64_t>(3, table.rows() / 200)) {
      rare.emplace_back(text);
    } else {
      features.push_back(one_where(texts, [common = text](std::string_view other) { return other == common; }));
    }
  }
  if (!rare.empty()) std::cout << "too rare to learn from in " << std::quoted(name) << ": " << listed(rare) << '\n';
  return features;
}

Problem target_of(const fg::Table& table, const Options& options) {
  if (!table.is_numeric(options.target) && options.classify.value_or(true)) {
    const auto [indices, classes] = table.labels(options.target);
    std::cout << "classes: " << listed(classes) << '\n';
    return {{}, indices, std::ssize(classes)};
  }
  Column values = numbers_in(table, options.target);
  if (const auto gap = std::ranges::find_if(values, [](double value) { return std::isnan(value); });
      gap != values.end()) {
    throw std::runtime_error("line " + std::to_string(table.line(gap - values.begin())) + " has no \"" +
                             options.target + '"');
  }
  const std::set distinct(values.begin(), values.end());
  const bool whole = std::ranges::all_of(distinct, [](double value) { return value == std::trunc(value); });
  if (options.classify.value_or(whole && distinct.size() <= 20)) {
    const Column classes(distinct.begin(), distinct.end());
    for (double& value : values)
      value = static_cast<double>(std::ranges::lower_bound(classes, value) - classes.begin());
    return {{}, fg::HostArray::of(values, {table.rows()}).as<int>(), std::ssize(classes)};
  }
  const double unit = standardize(values);
  return {{}, fg::HostArray::of(values, {table.rows()}).as<float>(), 0, unit};
}

}  // namespace

Problem read_problem(const Options& options) {
  fg::CsvOptions csv = options.csv;
  csv.missing = std::nan("");
  const fg::Table table = fg::read_csv(options.file, csv);
  if (table.rows() < 10)
    throw std::runtime_error("the table needs at least 10 rows, and has " + std::to_string(table.rows()));

  Problem problem = target_of(table, options);
  if (problem.classes == 1 || problem.unit == 0) throw std::runtime_error("the target is the same in every row");
  if (problem.classes > table.rows() / 2) {
    throw std::runtime_error("the target's " + std::to_string(problem.classes) +
                             " classes hardly repeat. If it is meant to hold numbers, pass --regression");
  }

  std::vector<std::string> others = options.ignore;
  others.push_back(options.target);
  std::vector<Column> features;
  for (const std::string& name : table.columns_except(others)) {
    std::ranges::move(features_of(table, name), std::back_inserter(features));
  }
  if (features.empty()) throw std::runtime_error("the table has no column to learn from");

  std::vector<float> rows;
  for (std::size_t row = 0; row < features.front().size(); ++row) {
    for (const Column& feature : features) rows.push_back(static_cast<float>(feature[row]));
  }
  problem.features = fg::HostArray::of(rows, {table.rows(), std::ssize(features)});
  std::cout << table.rows() << " rows, " << features.size() << " features, "
            << (problem.classes == 0 ? "regression" : std::to_string(problem.classes) + " classes") << '\n';
  return problem;
}
