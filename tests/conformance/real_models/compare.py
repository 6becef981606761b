#!/usr/bin/env python3
"""Compare published models with transformers, timm and ONNX Runtime. run.sh is the command to use.

The first two run in float64: PyTorch's own float32 gradients of GPT-2 are further than the limit from those.
"""
import argparse
import itertools
import random
import subprocess
import sys
import tempfile
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

LIMIT = 1e-3
RATE = 1e-2
REPOSITORIES = {"gpt2": "openai-community/gpt2", "resnet18": "timm/resnet18.a1_in1k", "minilm": "Xenova/all-MiniLM-L6-v2"}
TEXTS = [
    ("The lighthouse keeper's daughter didn't trust the tide tables, so every morning at 6 she measured the water "
     "herself, and wrote what she'd found in a green notebook that nobody else was allowed to read."),
    "Über naïve façades: 日本語のテキスト, русский текст, عربى, हिन्दी, ½ + ٣ = Ⅷ 👩‍👩‍👧 e\u0301",
    "def f(x):\r\n\treturn  x**2   # I'LL 'll\u00a0\u2003\u0085 \x1c\x0b \n\n\n <|endoftext|> <|endoftext| a  ",
    "ha" * 3000 + " " * 501 + "!" * 777,
]

Tensors = dict[str, torch.Tensor]
Ask = Callable[[Tensors, dict[str, str]], Tensors]
Finding = tuple[str, float, float]  # what was compared, the difference, and its limit


def largest(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    assert ours.shape == theirs.shape, f"{ours.shape} and {theirs.shape}"
    return (ours.double() - theirs.double()).abs().nan_to_num(float("inf")).max().item()


def relative(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    return largest(ours, theirs) / theirs.abs().max().item()


def fine_tune(net: torch.nn.Module, loss: torch.Tensor, ours: Tensors) -> Iterator[Finding]:
    """Each gradient is judged against its own largest element, and so is each tensor of state after the step."""
    loss.backward()
    torch.optim.SGD(net.parameters(), lr=RATE, momentum=0.9).step()
    yield "loss", largest(ours["loss"], loss), LIMIT
    gradients = {f"{name}.momentum_buffer": weight.grad for name, weight in net.named_parameters()}
    for kind, tensors in (("gradients", gradients), ("tensors after the step", net.state_dict())):
        worst, name = max((relative(ours[name], tensor), name) for name, tensor in tensors.items())
        yield f"{len(tensors)} {kind} (worst: {name.removesuffix('.momentum_buffer')})", worst, LIMIT


def random_texts(count: int) -> list[str]:
    """Of characters that have been in Unicode since 3.2, so that no side is too old to know them."""
    generator = random.Random(0)
    known = [chr(code) for code in range(0x20000) if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs", "Co")]
    kinds = [known, known[:0x250], list(" \n\t'stdmrevl0.")]
    return ["".join(generator.choice(generator.choice(kinds)) for _ in range(100)) for _ in range(count)]


def gpt2(folder: Path, ask: Ask, _: Path) -> Iterator[Finding]:
    from transformers import AutoTokenizer, GPT2LMHeadModel

    tokenizer = AutoTokenizer.from_pretrained(folder, model_max_length=sys.maxsize)
    texts = {f"text {i}": text for i, text in enumerate(TEXTS + random_texts(500))}
    rows = torch.tensor([tokenizer.encode(text)[:38] for text in TEXTS[:2]])
    tokens, following = rows[:, :-1].clone(), rows[:, 1:].clone()
    ours = ask({"tokens": tokens, "next": following}, texts)
    wrong = sum(ours[name].tolist() != tokenizer.encode(text) for name, text in texts.items())
    yield f"texts with other tokens, of {len(texts)}", wrong, 0

    net = GPT2LMHeadModel.from_pretrained(folder).double().eval()
    logits = net(tokens).logits
    yield "logits", largest(ours["logits"], logits), LIMIT
    yield "logits from cached keys", largest(ours["logits from cached keys"], logits[0, -1]), LIMIT
    as_stored = {name: tensor.T if ".c_" in name and tensor.dim() == 2 else tensor for name, tensor in ours.items()}
    yield from fine_tune(net.transformer, torch.nn.functional.cross_entropy(logits.mT, following), as_stored)


def follow_relus(net: torch.nn.Module, ours: Tensors) -> list[float]:
    """Make each ReLU take the side that ours took, and list the size of each input for which that is a change.

    Among millions of inputs a few lie within a float's rounding of 0, and each of those moves the gradients by more
    than the limit.
    """
    disputed: list[float] = []
    sides = (ours[f"relu {i}"] for i in itertools.count(1))

    def follow(_: torch.nn.Module, inputs: tuple[torch.Tensor], __: torch.Tensor) -> torch.Tensor:
        on = next(sides)
        disputed.extend(inputs[0][on != (inputs[0] > 0)].abs().tolist())
        return inputs[0] * on

    for module in net.modules():
        if isinstance(module, torch.nn.ReLU):
            module.inplace = False
            module.register_forward_hook(follow)
    return disputed


def resnet18(folder: Path, ask: Ask, scratch: Path) -> Iterator[Finding]:
    import timm
    from PIL import Image

    paths = {}
    for i, size in enumerate([(640, 427), (301, 551), (97, 61), (235, 235)]):
        coarse = Image.fromarray(torch.randint(256, (9, 9, 3), dtype=torch.uint8).numpy())
        grain = Image.fromarray(torch.randint(256, (size[1], size[0], 3), dtype=torch.uint8).numpy())
        paths[f"picture {i}"] = str(scratch / f"{i}.png")
        Image.blend(coarse.resize(size), grain, 0.2).save(paths[f"picture {i}"])
    labels = torch.randint(1000, (len(paths),))
    ours = ask({"labels": labels}, paths)

    net = timm.create_model(f"local-dir:{folder}", pretrained=True).double()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    pixels = torch.stack([prepare(Image.open(path)) for path in paths.values()]).double()
    yield "prepared pixels", largest(ours["pixels"], pixels), 1e-6
    yield "logits", largest(ours["logits"], net.eval()(pixels)), LIMIT
    disputed = follow_relus(net, ours)
    loss = torch.nn.functional.cross_entropy(net.train()(pixels), labels)
    yield f"largest input of the {len(disputed)} ReLUs on the other side of 0", max(disputed, default=0), 1e-4
    yield from fine_tune(net, loss, ours)


def minilm(folder: Path, ask: Ask, scratch: Path) -> Iterator[Finding]:
    import onnxruntime
    from tokenizers import Tokenizer

    def reference(path: Path, tokens: torch.Tensor) -> torch.Tensor:
        inputs = {"input_ids": tokens, "attention_mask": (tokens != 0).long(), "token_type_ids": 0 * tokens}
        results = onnxruntime.InferenceSession(path).run(None, {name: x.numpy() for name, x in inputs.items()})
        return torch.from_numpy(results[0])

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    batches = {}
    for rows, length in ((1, 3), (3, 128), (1, 512), (2, 45)):
        tokenizer.enable_truncation(length)
        tokenizer.enable_padding(length=length)
        texts = tokenizer.encode_batch([TEXTS[0] * 20, *TEXTS[1:]][:rows])
        batches[f"tokens {len(batches)}"] = torch.tensor([text.ids for text in texts])
    masks = {f"mask of {name}": (tokens != 0).long() for name, tokens in batches.items()}
    ours = ask(batches | masks, {"tuned": str(scratch / "tuned.onnx")})
    for name, tokens in batches.items():
        yield f"states of {list(tokens.shape)} tokens", largest(ours[name], reference(folder / "onnx/model.onnx", tokens)), LIMIT
    assert largest(ours["tuned"], ours[name]) > 10 * LIMIT, "the step has changed too little to tell"
    yield "states from the file that was written back", largest(ours["tuned"], reference(scratch / "tuned.onnx", tokens)), LIMIT


def compare(program: str, name: str, folder: Path, scratch: Path) -> bool:
    def ask(tensors: Tensors, texts: dict[str, str]) -> Tensors:
        save_file(tensors | {"lr": torch.tensor(RATE)}, scratch / "questions", texts)
        subprocess.run([program, name, folder, scratch / "questions", scratch / "answers"], check=True)
        return load_file(scratch / "answers")

    torch.manual_seed(0)
    agrees = True
    for what, difference, limit in {"gpt2": gpt2, "resnet18": resnet18, "minilm": minilm}[name](folder, ask, scratch):
        print(f"{name}: {what}: {difference:.2g}{'' if difference <= limit else f', above {limit}'}", flush=True)
        agrees &= difference <= limit
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--only", choices=REPOSITORIES)
    for name, repository in REPOSITORIES.items():
        parser.add_argument(f"--{name}", metavar="FOLDER", help=f"holds {repository}, which is downloaded otherwise")
    options = parser.parse_args()
    agrees = True
    for name in [options.only] if options.only else REPOSITORIES:
        files = ["model.safetensors", "config.json", "vocab.json", "merges.txt", "tokenizer.json"]
        files += ["onnx/model.onnx"] if name == "minilm" else []
        folder = getattr(options, name) or snapshot_download(REPOSITORIES[name], allow_patterns=files)
        with tempfile.TemporaryDirectory() as scratch:
            agrees &= compare(options.program, name, Path(folder), Path(scratch))
    print("all agree" if agrees else "some differ")
    sys.exit(not agrees)


if __name__ == "__main__":
    main()
