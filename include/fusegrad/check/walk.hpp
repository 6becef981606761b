// Evaluates nodes in order, and the body of a loop once for each step. Only the interpreter's body includes this file.
#pragma once

#include <fusegrad/check/interpret.hpp>
#include <fusegrad/check/primitives.hpp>
#include <fusegrad/ir/loop.hpp>
#include <memory>
#include <unordered_map>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::check::host {

using Shared = std::shared_ptr<const Elements>;
using Known = std::unordered_map<const ir::Node*, Shared>;

inline Shared share(Elements elements) { return std::make_shared<const Elements>(std::move(elements)); }

class Walk {
 public:
  Walk(std::vector<ir::Value> order, std::span<const ir::Value> results, SizeValues sizes, Amend amend)
      : order_(std::move(order)), sizes_(std::move(sizes)), amend_(std::move(amend)) {
    for (const ir::Value& value : order_) {
      for (const ir::Value& operand : value->operands) last_reader_[operand.get()] = value.get();
      if (value->is<ir::op::ReverseLoop>()) unwound_.insert(value->operands[0].get());
    }
    for (const ir::Value& result : results) last_reader_[result.get()] = nullptr;
  }

  /// From the elements of the inputs to those of the results. Others are freed after their last reader.
  Known operator()(Known known) const {
    std::unordered_map<const ir::Node*, Run> runs;
    for (const ir::Value& value : order_) {
      if (value->has_results()) {
        runs.emplace(value.get(), value->is<ir::op::Kernel>() ? call(*value, known) : run(*value, known, runs));
      } else if (!value->is<ir::op::Input>()) {
        known[value.get()] = share(compute(*value, known, runs));
      }
      for (const ir::Value& operand : value->operands) {
        if (last_reader_.at(operand.get()) == value.get()) known.erase(operand.get());
      }
    }
    return known;
  }

 private:
  struct Run {
    std::vector<Elements> results;
    std::vector<Known> steps;  ///< The arguments of each, if the loop has a reverse.
  };
  using Runs = std::unordered_map<const ir::Node*, Run>;

  [[nodiscard]] Elements compute(const ir::Node& node, const Known& known, const Runs& runs) const {
    const auto* result = node.as<ir::op::Result>();
    std::vector<const Elements*> operands;
    for (const ir::Value& operand : node.operands) {
      if (result == nullptr) operands.push_back(known.at(operand.get()).get());
    }
    Elements elements =
        result != nullptr ? runs.at(node.operands[0].get()).results[result->index] : evaluate(node, operands, sizes_);
    if (amend_) amend_({&node, operands, &sizes_}, elements);
    return elements;
  }

  [[nodiscard]] static Elements zeros(Size count, ElementType element) {
    const auto size = static_cast<std::size_t>(count.number());
    return is_real(element) ? Elements(Reals(size)) : Elements(Integers(size));
  }

  [[nodiscard]] Run call(const ir::Node& node, const Known& known) const {
    const ir::UserKernel& kernel = *node.as<ir::op::Kernel>()->definition;
    if (!kernel.host)
      throw Error(ErrorCode::unsupported, "kernel \"" + kernel.name + "\" has no host function to check it against");
    std::vector<const Elements*> operands(node.operands.size());
    std::ranges::transform(node.operands, operands.begin(),
                           [&](const ir::Value& x) { return known.at(x.get()).get(); });
    Integers sizes(kernel.sizes.size());
    std::ranges::transform(kernel.sizes, sizes.begin(), [&](Size size) { return size.at(sizes_); });
    Run done;
    for (const auto& [shape, element] : kernel.results)
      done.results.push_back(zeros(element_count(shape).at(sizes_), element));
    kernel.host(operands, done.results, sizes);
    return done;
  }

  [[nodiscard]] Shared slice_of(const Elements& sequence, const ir::Node& slice, std::int64_t step) const {
    const std::int64_t size = slice.count().at(sizes_);
    return std::visit(
        [&]<class Vector>(const Vector& all) {
          return share(Vector(all.begin() + (step * size), all.begin() + ((step + 1) * size)));
        },
        sequence);
  }

  static void place(const Elements& slice, std::int64_t step, Elements& sequence) {
    std::visit(
        [&]<class Vector>(const Vector& part) {
          std::ranges::copy(part, std::get<Vector>(sequence).begin() + (step * std::ssize(part)));
        },
        slice);
  }

  [[nodiscard]] Run run(const ir::Node& loop, const Known& known, const Runs& runs) const {
    const ir::Body& body = *loop.body();
    const ir::LoopParts parts = ir::parts_of(loop);
    const std::int64_t length = ir::forward_of(loop).as<ir::op::Loop>()->length.at(sizes_);
    const Run* forward = loop.is<ir::op::ReverseLoop>() ? &runs.at(loop.operands[0].get()) : nullptr;
    std::int64_t count =
        forward != nullptr ? std::ssize(forward->steps) : std::get<Integers>(*known.at(loop.operands[0].get()))[0];
    if (count > length) count = 0;

    Run done{.results = std::vector<Elements>(body.states), .steps = {}};
    for (const ir::Value& output : parts.outputs)
      done.results.push_back(zeros(length * output->count().at(sizes_), output->element()));
    const std::optional<std::size_t> condition = forward != nullptr ? std::nullopt : loop.as<ir::op::Loop>()->condition;
    Known arguments;
    for (std::size_t i = 0; i < body.arguments.size(); ++i) {
      arguments[body.arguments[i].get()] = known.at(loop.operands[i + 1].get());
    }
    const Walk one_step(ir::topological_order(body.results), body.results, sizes_, amend_);
    for (std::int64_t taken = 0; taken < count; ++taken) {
      const std::int64_t step = forward != nullptr || loop.as<ir::op::Loop>()->backwards ? count - 1 - taken : taken;
      for (const auto& [sequence, slice] : parts.sequences) {
        arguments[slice.get()] = slice_of(*known.at(sequence.get()), *slice, step);
      }
      if (unwound_.contains(&loop)) done.steps.push_back(arguments);
      Known visible = forward != nullptr ? forward->steps[static_cast<std::size_t>(step)] : Known();
      visible.insert(arguments.begin(), arguments.end());
      const Known after = one_step(std::move(visible));
      for (std::size_t i = 0; i < body.results.size(); ++i) {
        const Shared& result = after.at(body.results[i].get());
        i < body.states ? void(arguments[body.arguments[i].get()] = result) : place(*result, step, done.results[i]);
      }
      if (condition && std::get<Integers>(*after.at(body.results[*condition].get()))[0] == 0) break;
    }
    for (std::size_t i = 0; i < body.states; ++i) done.results[i] = *arguments.at(body.arguments[i].get());
    return done;
  }

  std::vector<ir::Value> order_;
  SizeValues sizes_;
  Amend amend_;
  std::unordered_map<const ir::Node*, const ir::Node*> last_reader_;  // null for a result
  std::unordered_set<const ir::Node*> unwound_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::check::host
