// Compares values and their first and second derivatives with those that a record.py wrote to the file RECORDS.
#pragma once

#include <map>
#include <string>
#include <support/records.hpp>
#include <vector>

namespace support {

class Recorded {
  using Any = fg::AnyTensor<float>;

  std::map<std::string, Reals> records_ = support::read_records(RECORDS);
  std::map<std::string, Any> variables_;
  std::map<fg::Dims, Any> weights_;
  std::vector<std::string> names_;
  fg::ir::Graph graph_;

  fg::Tensor<Shape<>> weighted_sum(const Any& tensor) {
    if (!weights_.contains(tensor.shape())) {
      std::vector<float> values(static_cast<std::size_t>(tensor.value()->count().factor()));
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>((i * 3 % 7) + 1) / 4;
      const fg::Initializer fill = fg::detail::exactly(fg::HostData::of<float>(values));
      weights_.emplace(tensor.shape(), Any(fg::detail::make_variable(tensor.value()->type, fill).node));
    }
    return fg::sum(tensor * weights_.at(tensor.shape()));
  }

  void output(std::string name, const fg::ir::Value& value) {
    names_.push_back(std::move(name));
    graph_.outputs.push_back(value);
  }

  void add_node(const std::string& name, const fg::ir::Value& value) {
    output(name, value);
    if (!fg::is_real(value->element())) return;
    const std::string first = name + "/";
    const std::string second = name + "//";
    const fg::Tensor<Shape<>> total = weighted_sum(Any(value));
    fg::Tensor<Shape<>> derivatives = fg::full<Shape<>>(0);
    for (const auto& [label, leaf] : variables_) {
      if (!records_.contains(first + label)) continue;
      const Any gradient = fg::grad(total, leaf);
      output(first + label, gradient.value());
      derivatives = derivatives + weighted_sum(gradient);
    }
    for (const auto& [label, leaf] : variables_) {
      if (records_.contains(second + label)) output(second + label, fg::grad(derivatives, leaf).value());
    }
  }

 protected:
  template <class T, int... sizes>
  fg::Tensor<Shape<sizes...>, T> constant(const std::string& name) {
    const fg::State<Shape<sizes...>, T> state;
    state.set(records_.at(name));
    return fg::Tensor<Shape<sizes...>, T>(state.value());
  }
  template <int... sizes>
  fg::Tensor<Shape<sizes...>> variable(const std::string& name) {
    return variables_.emplace(name, constant<float, sizes...>(name)).first->second;
  }

 public:
  void add(const std::string& name, const fg::Expression auto& result) { add_node(name, result.value()); }

  /// Computes all that was added in one program, on each backend.
  void compare(Tolerance tolerance = {}) const {
    const std::vector<Reals> got = support::Step(support::each_backend(), graph_)();
    for (std::size_t i = 0; i < got.size(); ++i) {
      INFO(names_[i]);
      expect_close(got[i], records_.at(names_[i]), tolerance);
    }
  }
};

}  // namespace support
