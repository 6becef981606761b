#!/usr/bin/env python3
"""Write expected.txt: the weights after ten steps of each optimizer, from PyTorch in float64."""
import math
from pathlib import Path

import torch
from torch import optim


class Lion(optim.Optimizer):
    """PyTorch has none. This is the update rule of Chen et al., "Symbolic Discovery of Optimization Algorithms"."""

    def __init__(self, params, lr, weight_decay):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for p in group["params"]:
            average = self.state[p].setdefault("average", torch.zeros_like(p))
            p -= group["lr"] * ((0.9 * average + 0.1 * p.grad).sign() + group["weight_decay"] * p)
            average.lerp_(p.grad, 0.01)


def train(make, accumulate=1, clip_value=None, clip_norm=None, schedule=lambda done: 1):
    w = torch.tensor([[0.5, -1, 2], [1.5, 0.25, -0.75]], dtype=torch.float64, requires_grad=True)
    b = torch.tensor([0.3, -0.6, 0.9], dtype=torch.float64, requires_grad=True)
    optimizer = make([w, b])
    rates = optim.lr_scheduler.LambdaLR(optimizer, schedule)
    for call in range(10):
        ((torch.sin(w * b + call).sum() + (w * w).sum() / 4) / accumulate).backward()
        if (call + 1) % accumulate == 0:
            if clip_value:
                torch.nn.utils.clip_grad_value_([w, b], clip_value)
            if clip_norm:
                torch.nn.utils.clip_grad_norm_([w, b], clip_norm)
            optimizer.step()
            optimizer.zero_grad()
            rates.step()
    return [*w.flatten().tolist(), *b.tolist()]


def sgd(p):
    return optim.SGD(p, 0.1)


def groups(p):
    return optim.Adam([{"params": p[:1]}, {"params": p[1:], "lr": 0.02, "weight_decay": 0.5}], 0.1)


def warm_cosine(done):
    return (done + 1) / 3 if done < 3 else 0.1 + 0.9 * (1 + math.cos(math.pi * min(done - 3, 5) / 5)) / 2


CASES = {
    "sgd": train(lambda p: optim.SGD(p, 0.1, momentum=0.9, dampening=0.3, weight_decay=0.1)),
    "nesterov": train(lambda p: optim.SGD(p, 0.05, momentum=0.8, nesterov=True)),
    "adagrad": train(lambda p: optim.Adagrad(p, 0.1, lr_decay=0.2, weight_decay=0.1)),
    "adadelta": train(lambda p: optim.Adadelta(p, weight_decay=0.1)),
    "rmsprop": train(optim.RMSprop),
    "rmsprop_centered": train(lambda p: optim.RMSprop(p, weight_decay=0.1, momentum=0.5, centered=True)),
    "adam": train(lambda p: optim.Adam(p, 0.1, weight_decay=0.1)),
    "adamw": train(lambda p: optim.AdamW(p, 0.1)),
    "adamax": train(lambda p: optim.Adamax(p, 0.1, weight_decay=0.1)),
    "lion": train(lambda p: Lion(p, 0.05, weight_decay=0.2)),
    "adafactor": train(lambda p: optim.Adafactor(p, 0.4, weight_decay=0.1)),
    "clip_value": train(sgd, clip_value=0.5),
    "clip_norm": train(sgd, clip_norm=2),
    "step": train(sgd, schedule=lambda done: 0.5 ** (done // 3)),
    "warm_cosine": train(sgd, schedule=warm_cosine),
    "groups": train(groups, schedule=lambda done: min((done + 1) / 4, 1)),
    "accumulate": train(lambda p: optim.Adam(p, 0.1), accumulate=3, clip_norm=1, schedule=lambda done: 0.5**done),
}
Path(__file__).with_name("expected.txt").write_text(
    "".join(f"{name} {' '.join(map(repr, weights))}\n" for name, weights in CASES.items()))
