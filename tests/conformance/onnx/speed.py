#!/usr/bin/env python3
"""Time imported models against the same models written in C++, and against ONNX Runtime. run.sh is the command to use."""
import argparse
import logging
import os
import statistics
import subprocess
import timeit
import warnings
from functools import partial
from pathlib import Path

import models
import onnxruntime
import torch
import torchvision
from torch import nn

WIDTH, HEADS = 384, 6


class Block(nn.Module):
    """As in speed.cpp."""

    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.out = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = [part.view(-1, 128, HEADS, WIDTH // HEADS).transpose(1, 2) for part in self.project(x).chunk(3, -1)]
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=self.causal)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def sample_of(name: str) -> models.Sample:
    if name == "resnet18":
        return models.Sample(torchvision.models.resnet18().eval(), lambda more: {"x": torch.randn(2 + more, 3, 224, 224)})
    net = nn.Sequential(*(Block(name == "decoder") for _ in range(6))).eval()
    return models.Sample(net, lambda more: {"x": torch.randn(2 + more, 128, WIDTH)})


def runtime_milliseconds(path: Path, x: torch.Tensor) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    call = partial(onnxruntime.InferenceSession(path, options).run, None, {"x": x.numpy()})
    return 1000 * statistics.median(timeit.repeat(call, number=1, repeat=14)[3:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("folder", type=Path, help="where the exported files are kept")
    parser.add_argument("--only", nargs="+", default=["resnet18", "encoder", "decoder"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    options.folder.mkdir(exist_ok=True)
    print("model, batch: C++ | TorchScript's file | dynamo's file | ONNX Runtime on each, in ms (launches)")
    for name in options.only:
        sample = sample_of(name)
        files = {options.folder / f"{name}_{opset}.onnx": opset for opset in (14, 18)}
        for path, opset in files.items():
            if not path.exists():
                models.export(sample, path, opset == 18, opset)
        for batch in options.batches:
            lines = subprocess.check_output([options.program, name, str(batch), *files], text=True).splitlines()
            ours = [f"{float(time):.1f} ({launches})" for time, launches in map(str.split, lines)]
            theirs = [f"{runtime_milliseconds(path, sample.inputs(batch - 2)['x']):.1f}" for path in files]
            print(f"{name}, {batch}:", " | ".join(ours + theirs), flush=True)


if __name__ == "__main__":
    main()
