// Compares values and their first and second derivatives with those that record.py wrote.
#pragma once

#include <map>
#include <string>
#include <support/records.hpp>
#include <vector>

namespace reference {

using Any = fg::AnyTensor<float>;

class Recorded {
  std::map<std::string, Reals> records_ = support::read_records(RECORDS);
  std::map<std::string, Any> variables_;
  std::map<fg::Dims, Any> weights_;
  std::vector<std::string> names_;
  fg::ir::Graph graph_;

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

 public:
  void add(const std::string& name, const fg::Expression auto& result) { add_node(name, result.value()); }

  /// Computes all that was added in one program, on each backend.
  void compare() const {
    const std::vector<Reals> got = support::Step(support::each_backend(), graph_)();
    for (std::size_t i = 0; i < got.size(); ++i) {
      INFO(names_[i]);
      expect_close(got[i], records_.at(names_[i]));
    }
  }

  using Matrix = fg::Tensor<Shape<3, 4>>;
  using Row = fg::Tensor<Shape<4>>;

  Matrix x = variable<3, 4>("x");
  Matrix y = variable<3, 4>("y");
  Matrix p = variable<3, 4>("p");            ///< Positive.
  Matrix chance = variable<3, 4>("chance");  ///< Between 0 and 1.
  Matrix shares = variable<3, 4>("shares");  ///< Each row adds up to 1.
  Row row = variable<4>("row");
  Row weights = variable<4>("weights");
  fg::Tensor<Shape<2, 3, 4>> cube = variable<2, 3, 4>("cube");

  Row fixed = constant<float, 4>("fixed");  ///< Weights where PyTorch gives them no gradient.
  Matrix signs = constant<float, 3, 4>("signs");
  fg::Tensor<Shape<3>, int> labels = constant<int, 3>("labels");
  fg::Tensor<Shape<3, 4>, int> places = constant<int, 3, 4>("places");
  fg::Tensor<Shape<2, 4>, int> grid = constant<int, 2, 4>("grid");
};

}  // namespace reference
