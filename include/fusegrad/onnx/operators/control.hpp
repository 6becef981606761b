// The operators that run subgraphs.
#pragma once

#include <fusegrad/dsl/operations/open_loop.hpp>
#include <fusegrad/dsl/operations/views.hpp>
#include <fusegrad/dsl/operations/while_loop.hpp>
#include <fusegrad/onnx/call.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op {

/// Nothing if it depends on data or on run-time sizes.
inline std::optional<double> known_number(const Call& c, const Value& x) {
  const Folder::Known* known = x->count() == 1 ? c.trace().folder.find(x) : nullptr;
  return known != nullptr ? as_real(known->elements[0]) : std::nullopt;
}

inline Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The results of a body, whose first ones are the next values of the `states`.
inline Scanned split_results(const Values& results, std::size_t states) {
  if (results.size() < states) invalid("its body gives too few results");
  const auto middle = results.begin() + static_cast<std::ptrdiff_t>(states);
  return {{results.begin(), middle}, {middle, results.end()}};
}

/// A condition that depends on data selects between the results of both branches.
inline Values if_then_else(const Call& c) {
  const auto branch = [&](bool taken) {
    return c.trace().run_subgraph(c.graph(taken ? "then_branch" : "else_branch"), {});
  };
  if (const std::optional<double> truth = known_number(c, c[0])) return branch(*truth != 0);
  Values results = branch(true);
  const Values others = branch(false);
  const auto type = [](const Value& x) { return x->type; };
  if (!std::ranges::equal(results, others, {}, type, type))
    throw Error(
        ErrorCode::unsupported,
        "its branches differ in their shapes, so its condition can depend neither on data nor on run-time sizes");
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = where(ir::reshape(c[0], {}), results[i], others[i]);
  return results;
}

/// Its inputs are a count, a condition, and what it carries. A step takes its number, the condition and the carried
/// values, and gives the last two and then its outputs.
class Loop {
 public:
  explicit Loop(const Call& c)
      : call_(&c), first_(joined({c.has(1) ? ir::reshape(c[1], {}) : scalar(1.0, ElementType::boolean)}, c.from(2))) {}

  [[nodiscard]] Values run() const {
    std::optional<Scanned> done = unrolled();
    if (!done) done = is_counted() ? counted() : conditional();
    return joined({done->states.begin() + 1, done->states.end()}, done->outputs);
  }

 private:
  /// Up to here, steps may use their number as a size or as a bound of a slice.
  static constexpr int most_unrolled = 16;

  /// Without a first condition, those of the steps are ignored.
  [[nodiscard]] Scanned step(const Value& number, const Values& states) const {
    Scanned next =
        split_results(call_->trace().run_subgraph(call_->graph("body"), joined({number}, states)), states.size());
    next.states[0] = call_->has(1) ? ir::reshape(next.states[0], {}) : states[0];
    return next;
  }

  [[nodiscard]] std::optional<Scanned> unrolled() const {
    const std::optional<double> count = call_->has(0) ? known_number(*call_, (*call_)[0]) : std::nullopt;
    if (!count || *count < 1 || *count > most_unrolled || known_number(*call_, first_[0]) != 1) return std::nullopt;
    Values states = first_;
    std::vector<Values> outputs;
    for (int number = 0; number < *count; ++number) {
      const std::optional<double> goes_on = known_number(*call_, states[0]);
      if (!goes_on) return std::nullopt;
      if (*goes_on == 0) break;
      const Scanned next = step(int64_of(number), states);
      states = next.states;
      outputs.resize(next.outputs.size());
      for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(next.outputs[i]);
    }
    Scanned done{states, {}};
    for (const Values& steps : outputs) done.outputs.push_back(untyped::stack(steps, 0));
    return done;
  }

  /// Whether it takes all its steps, and their number is a size.
  [[nodiscard]] bool is_counted() const {
    if (!call_->has(0) || call_->trace().folder.find((*call_)[0]) == nullptr || known_number(*call_, first_[0]) != 1)
      return false;
    Values stand_ins{first_[0]};
    for (const Value& state : call_->from(2)) stand_ins.push_back(ir::argument(state->type));
    return known_number(*call_, step(ir::argument({{}, ElementType::int64}), stand_ins).states[0]) == 1;
  }

  [[nodiscard]] Scanned counted() const {
    const Size count = call_->size(0);
    const Value numbers = ir::iota(count.factor() < 0 ? 0 : count, ElementType::int64);
    return detail::scan(first_, {numbers}, {},
                        [&](const Values& states, const Values& slices) { return step(slices[0], states); });
  }

  /// The last state counts the steps.
  [[nodiscard]] Scanned conditional() const {
    const Value most = call_->has(0) ? minimum(maximum(ir::reshape((*call_)[0], {}), 0), int64_of(untyped::unbounded))
                                     : int64_of(untyped::unbounded);
    const auto body = [&](const Values& states) {
      const Scanned next = step(states.back(), {states.begin(), states.end() - 1});
      if (!next.outputs.empty()) lacking("a result for each step of a loop whose length depends on data");
      return joined(next.states, {states.back() + 1});
    };
    const auto condition = [&](const Values& states) { return both(states.front(), states.back() < most); };
    Values last = detail::while_loop(joined(first_, {int64_of(0)}), call_->trace().folder.simplest(most), condition,
                                     body, {.at_limit = AtLimit::keep_last});
    last.pop_back();
    return {last, {}};
  }

  const Call* call_;
  Values first_;  // the condition, and the carried values
};

inline Values scan(const Call& c) {
  const Values inputs = c.from(0);
  const auto scanned = static_cast<std::size_t>(c.positive("num_scan_inputs"));
  if (scanned > inputs.size()) invalid("it has fewer inputs than num_scan_inputs");
  const auto setting = [&](std::string_view name, std::size_t i) {
    const Integers list = c.integers(name);
    return i < list.size() ? list[i] : 0;
  };
  auto [first, sequences] = split_results(inputs, inputs.size() - scanned);
  for (std::size_t i = 0; Value & x : sequences) {
    x = move_axis(x, index_of("scan_input_axes", x, setting("scan_input_axes", i)), 0);
    if (setting("scan_input_directions", i++) != 0) x = ir::flip(x, 0);
  }
  Scanned done = detail::scan(first, sequences, {}, [&](const Values& states, const Values& slices) {
    return split_results(c.trace().run_subgraph(c.graph("body"), joined(states, slices)), states.size());
  });
  for (std::size_t i = 0; Value & y : done.outputs) {
    if (setting("scan_output_directions", i) != 0) y = ir::flip(y, 0);
    y = move_axis(y, 0, index_of("scan_output_axes", y, setting("scan_output_axes", i++)));
  }
  return joined(done.states, done.outputs);
}

inline Operators control_operators() {
  return {{"If", 1, if_then_else}, {"Loop", 1, [](const Call& c) { return Loop(c).run(); }}, {"Scan", 9, scan}};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op
