// The operands that record.py has.
#pragma once

#include <support/recorded.hpp>

namespace reference {

using Any = fg::AnyTensor<float>;

struct Recorded : support::Recorded {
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
