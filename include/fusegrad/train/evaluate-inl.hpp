#pragma once

#include <algorithm>
#include <deque>
#include <fusegrad/train/detail/pass.hpp>
#include <fusegrad/train/evaluate.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

inline bool has_rows(const plan::Port& output) {
  const Dims& shape = output.type.shape;
  return !shape.empty() && shape.front() == Size::batch() && !row_size(shape).has_batch();
}

inline std::vector<HostArray> collect_rows(const Executable& step, Batches& batches, const SizeValues& all) {
  std::vector<HostArray> collected;
  for (const plan::Port& output : step.outputs()) {
    if (!has_rows(output)) continue;
    collected.push_back({{shape_at(output.type.shape, all), output.type.element}, {}});
    collected.back().bytes.reserve(static_cast<std::size_t>(byte_count(output.type).at(all)));
  }
  std::deque<std::vector<Download>> under_way;
  const auto collect_until = [&](std::size_t left) {
    for (; under_way.size() > left; under_way.pop_front()) {
      for (std::size_t i = 0; i < collected.size(); ++i) {
        const std::span<const std::byte> bytes = under_way.front()[i].bytes();
        collected[i].bytes.insert(collected[i].bytes.end(), bytes.begin(), bytes.end());
      }
    }
  };
  batches.for_each({}, 0, [&](std::span<const Binding> bindings, std::int64_t) {
    const std::vector<AnyArray> results = step.run(bindings);
    std::vector<Download>& downloads = under_way.emplace_back();
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (has_rows(step.outputs()[i])) downloads.push_back(results[i].download());
    }
    collect_until(4);  // so that the device always has steps waiting
    return true;
  });
  collect_until(0);
  return collected;
}

}  // namespace detail

FUSEGRAD_FUNC Scores evaluate(const Executable& step, const Dataset& data, const EvaluateOptions& options) {
  detail::require_scorable("evaluate", step, data, options.batch);
  detail::require_evaluation_mode("evaluate", step, options.sample_dropout);
  return detail::within([] { return "evaluate: a step failed"; },
                        [&] { return detail::Pass::for_scoring(step, data, options.batch).score(); });
}

FUSEGRAD_FUNC std::vector<HostArray> predict(const Executable& step, const Dataset& data,
                                             const EvaluateOptions& options) {
  detail::require_runnable("predict", step, data, options.batch);
  if (std::ranges::none_of(step.outputs(), detail::has_rows)) {
    throw Error(ErrorCode::shape_mismatch, "predict: none of the step's results has a row for each of the batch");
  }
  detail::require_evaluation_mode("predict", step, options.sample_dropout);
  const auto prepare = [&](std::int64_t batch) { return detail::prepare(step, data, batch); };
  return detail::within([] { return "predict: a step failed"; },
                        [&] {
                          const auto batches = detail::with_exact_batch(step.traits().rows_interact, data.rows(),
                                                                        options.batch, prepare);
                          return detail::collect_rows(step, *batches, data.sizes_for(step.inputs(), data.rows()));
                        });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
