#include <fusegrad/kernels.hpp>

#include "model.hpp"

void define_kernels(fusegrad::Kernels& kernels) {
  const ranks::Problem problem;
  kernels.add("train", problem.step);
  kernels.add("score", fusegrad::cross_entropy(problem.logits, problem.label));
}
