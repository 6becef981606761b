#!/usr/bin/env python3
"""Compare imported models with the PyTorch modules that they were exported from. run.sh is the command to use.

Each model is called at two sets of sizes, differentiated in both modes, trained for a step, and written back to a file
that ONNX Runtime then runs. A difference is relative to the largest element of its tensor.
"""
import argparse
import contextlib
import logging
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import models
import numpy
import onnxruntime
import torch
from safetensors.torch import load_file

LIMIT = 1e-4
# The TorchScript exporter has no attention before opset 14.
EXPORTS = [("torchscript", 11), ("torchscript", 14), ("torchscript", 20), ("dynamo", 18), ("dynamo", 23)]
TRANSFORMERS = {"vit", "bert", "gpt2", "whisper"}


def ask(program: list[str], model: Path, calls: list[models.Tensors], *tuned: Path) -> models.Tensors:
    """What onnx_results makes of these calls."""
    with tempfile.TemporaryDirectory() as scratch:
        questions, answers = Path(scratch) / "questions.npz", Path(scratch) / "answers"
        numpy.savez_compressed(questions, **{f"{i}/{name}": x for i, call in enumerate(calls) for name, x in call.items()})
        subprocess.run([*program, model, questions, answers, *tuned], check=True)
        return {name: tensor.clone() for name, tensor in load_file(answers).items()}


def relative(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    assert ours.shape == theirs.shape, f"{ours.shape} and {theirs.shape}"
    return ((ours - theirs).abs().nan_to_num(float("inf")).max() / theirs.abs().max()).item()


def as_tuple(results: torch.Tensor | tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)


def weight_gradients(net: torch.nn.Module, ours: models.Tensors) -> tuple[str, float]:
    """Exporters rename, transpose and reorder weights, so each element is recognized by its value.

    That leaves out what an exporter has computed, such as a convolution with its batch norm folded in. A weight that
    the file holds twice, as tied embeddings may be, has the sum of both gradients.
    """
    trained = [weight for weight in net.parameters() if weight.grad is not None]
    values, order = torch.cat([weight.detach().float().flatten() for weight in trained]).sort()
    theirs = torch.cat([weight.grad.flatten() for weight in trained])[order]
    names = [name.removeprefix("weight/") for name in ours if name.startswith("weight/")]
    total, found = torch.zeros_like(theirs), torch.zeros_like(theirs, dtype=torch.bool)
    for name in names:
        weight = ours[f"weight/{name}"].flatten()
        place = torch.searchsorted(values, weight).clamp(max=len(values) - 1)
        if (values[place] == weight).all():
            total.index_add_(0, place, ours[f"gradient/{name}"].flatten().double())
            found[place] = True
    found[:-1] &= values[:-1] != values[1:]
    return f"{found.sum() / len(found):.0%} of the weights' gradients", relative(total[found], theirs[found])


def compare(program: list[str], sample: models.Sample, path: Path) -> Iterator[tuple[str, float]]:
    calls = [sample.inputs(0), sample.inputs(1)]
    tuned = path.with_suffix(".tuned")
    ours = ask(program, path, calls, tuned)
    net, worst = sample.net.double(), 0.0
    for i, call in enumerate(calls):
        inputs = [x.double().requires_grad_() if x.is_floating_point() else x for x in call.values()]
        results = as_tuple(net(*inputs))
        worst = max(worst, *(relative(ours[f"{i}/{j}"], result) for j, result in enumerate(results)))
    yield "results", worst
    sum(result.sin().sum() for result in results).backward()
    yield weight_gradients(net, ours)
    if (gradient := inputs[0].grad) is not None:
        yield "input's gradient", relative(ours["input gradient"], gradient)
        terms = gradient * inputs[0].detach().cos()
        yield "tangent", ((ours["tangent"] - terms.sum()).abs() / terms.norm()).item()
    assert relative(ours["tuned/0"], ours["1/0"]) > 10 * LIMIT, "the step has changed too little to tell"
    theirs = onnxruntime.InferenceSession(tuned).run(None, {name: x.numpy() for name, x in calls[1].items()})
    yield "written back", max(relative(ours[f"tuned/{j}"], torch.from_numpy(result)) for j, result in enumerate(theirs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--only", nargs="+", choices=models.SAMPLES, default=list(models.SAMPLES))
    parser.add_argument("--opsets", nargs="+", type=int, default=[opset for _, opset in EXPORTS])
    parser.add_argument("--host", action="store_true", help="use the interpreter, which builds no kernels")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the exported files there, and use them again")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    agrees = True
    with contextlib.nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory() as folder:
        Path(folder).mkdir(exist_ok=True)
        for name, (exporter, opset) in ((name, export) for name in options.only for export in EXPORTS):
            if opset not in options.opsets or (opset < 14 and name in TRANSFORMERS):
                continue
            path = Path(folder) / f"{name}_{exporter}_{opset}.onnx"
            if not path.exists():
                models.export(models.make(name), path, exporter == "dynamo", opset)
            findings = list(compare([options.program, "host" if options.host else "device"], models.make(name), path))
            print(f"{path.stem}:", ", ".join(f"{what} {difference:.1e}" for what, difference in findings), flush=True)
            agrees &= all(difference <= LIMIT for _, difference in findings)
    print("all agree" if agrees else f"some differ by more than {LIMIT}")
    sys.exit(not agrees)


if __name__ == "__main__":
    main()
