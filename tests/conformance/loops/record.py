"""Writes simulation.npy: the misfit of examples/simulation/plate.hpp and then its gradient, by PyTorch in float64."""

import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SIDE = 48
Y, X = torch.meshgrid(*2 * [(torch.arange(SIDE, dtype=torch.float64) + 0.5) / SIDE], indexing="ij")


def simulate(levels: Tensor) -> Tensor:
    rate = 0.04 * levels.sigmoid()
    heat = torch.cos(5 * math.pi * X) + torch.cos(4 * math.pi * Y) + torch.cos(7 * math.pi * (X - Y))
    readings = []
    for step in range(1, 1001):
        down = F.pad((rate[1:] + rate[:-1]) / 2 * heat.diff(dim=0), (0, 0, 1, 1))
        across = F.pad((rate[:, 1:] + rate[:, :-1]) / 2 * heat.diff(dim=1), (1, 1))
        heat = heat + down.diff(dim=0) + across.diff(dim=1)
        if step % 50 == 0:
            readings.append(heat[1::3, 1::3])
    return torch.stack(readings)


if __name__ == "__main__":
    truth = 2 * torch.exp(-((X - 0.3) ** 2 + (Y - 0.35) ** 2) / 0.03) - 2 * torch.exp(-((X + Y / 2 - 1) ** 2) / 0.015)
    guess = torch.sin(9 * X * Y).requires_grad_()
    roughness = guess.diff(dim=0).square().sum() + guess.diff(dim=1).square().sum()
    misfit = (simulate(guess) - simulate(truth)).square().sum() + 1e-3 * roughness
    misfit.backward()
    np.save(Path(__file__).with_name("simulation.npy"), np.append(misfit.item(), guess.grad.numpy()))
