"""Writes what recorded.hpp reads: operands, and what PyTorch makes of them in float64.

A line is a name and its elements in row-major order. A case `c` has the line `c`, and for each variable `v` that it
depends on, `c/v` and `c//v`: the gradient of its weighted sum, and the gradient of the weighted sum of all of those.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import torch

Tensors = dict[str, torch.Tensor]
Cases = dict[str, Callable[[], torch.Tensor]]


def draw(low: float, high: float, *shape: int) -> torch.Tensor:
    """Values that a float holds exactly."""
    return torch.empty(shape).uniform_(low, high).double().requires_grad_()


def weighted_sum(tensor: torch.Tensor) -> torch.Tensor:
    """Unequal weights, so that a gradient in the wrong place shows. The tests have the same."""
    return (tensor.flatten() * ((torch.arange(tensor.numel()) * 3 % 7 + 1) / 4)).sum()


def gradients(total: torch.Tensor, variables: Tensors) -> Tensors:
    if not total.requires_grad:
        return {}
    found = torch.autograd.grad(total, list(variables.values()), create_graph=True, allow_unused=True)
    return {name: gradient for name, gradient in zip(variables, found) if gradient is not None}


def records(variables: Tensors, cases: Cases) -> Iterator[tuple[str, torch.Tensor]]:
    for case, compute in cases.items():
        value = compute()
        first = gradients(weighted_sum(value), variables)
        try:
            second = gradients(sum(map(weighted_sum, first.values()), torch.zeros(())), variables)
        except RuntimeError as error:
            print(f"{case} has no second derivatives: {error}")
            second = None
        yield case, value
        for name, gradient in first.items():
            yield f"{case}/{name}", gradient.clone()  # PyTorch does not store a gradient that it knows to be zero
            if second is not None:
                yield f"{case}//{name}", second.get(name, torch.zeros_like(gradient)).clone()


def write(path: Path, variables: Tensors, constants: Tensors, cases: Cases) -> None:
    lines = [*(variables | constants).items(), *records(variables, cases)]
    path.write_text("".join(" ".join([name, *(f"{v:.9g}" for v in x.flatten().tolist())]) + "\n" for name, x in lines))
