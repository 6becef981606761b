"""Writes pytorch.txt: what PyTorch's layers compute in float64, on operands that pytorch_test.cpp makes alike.

A line is a name and its elements in row-major order. A case `c` has its result as `c`. For the input `x` and each
parameter `p` it has `c/p`, the gradient of the result's weighted sum, and `c//p`, the gradient of the weighted sum of
all of those. `c:p` is the shape of each entry of the state dict, and `c>p` a buffer's value after the call.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

torch.set_default_dtype(torch.float64)


def pattern(name: str, shape: tuple[int, ...]) -> Tensor:
    """Values that a float holds exactly, and that differ with the name. Variances and counts are positive."""
    i = torch.arange(math.prod(shape))
    values = ((i * i * 7 + i * 29 + sum(name.encode())) % 127 - 63) / 64
    return (values + 2 if name.endswith(("var", "tracked")) else values).view(shape)


def weighted_sum(tensor: Tensor) -> Tensor:
    return (tensor * pattern("weights", tuple(tensor.shape))).sum()


class Call(nn.Module):
    """A function as a layer."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class Attention(nn.MultiheadAttention):
    """Causal self-attention, or that of the first two positions to the others, without each query's own number."""

    def __init__(self, causal: bool) -> None:
        super().__init__(4, 2, batch_first=True)
        self.causal = causal

    def forward(self, x: Tensor) -> Tensor:
        if self.causal:
            return super().forward(x, x, x, attn_mask=torch.ones(3, 3).triu(1).bool())[0]
        return super().forward(x[:, :2], x[:, 2:], x[:, 2:].flip(1), attn_mask=torch.eye(2, 3).bool())[0]


class Lookup(nn.Embedding):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward((x * 2 + 2).long())


class HashGrid(nn.Module):
    def __init__(self, smooth: bool) -> None:
        super().__init__()
        self.table, self.smooth = nn.Parameter(torch.empty(3, 8, 2)), smooth

    def forward(self, x: Tensor) -> Tensor:
        levels = []
        for level, table in enumerate(self.table):
            position = x * math.floor(3 * 1.6**level)
            within = position - position.floor()
            t = within**2 * (3 - 2 * within) if self.smooth else within
            total = torch.zeros(())
            for corner in itertools.product((0, 1), repeat=x.shape[1]):
                slot, share = torch.zeros(len(x), dtype=torch.long), torch.ones(())
                for axis, (side, prime) in enumerate(zip(corner, (1, 2654435761, 805459861))):
                    slot = slot ^ (position[:, axis].floor().long() + side) * prime
                    share = share * (t[:, axis] if side else 1 - t[:, axis])
                total = total + table[slot % 8] * share[:, None]
            levels.append(total)
        return torch.cat(levels, 1)


class Recurrent(nn.RNNBase):
    """All the results in one line. A ragged batch has the lengths 2, 4 and 1, and starts from states made of `x`."""

    ragged = False

    def forward(self, x: Tensor) -> Tensor:
        if self.ragged:
            hidden = x[:, :, :2].transpose(0, 1)
            packed = nn.utils.rnn.pack_padded_sequence(x, [2, 4, 1], batch_first=True, enforce_sorted=False)
            output, last = super().forward(packed, (hidden, -hidden) if self.mode == "LSTM" else hidden)
            output = nn.utils.rnn.pad_packed_sequence(output, batch_first=True)[0]
        else:
            output, last = super().forward(x)
        return torch.cat([part.flatten() for part in (output, *(last if self.mode == "LSTM" else [last]))])


def recurrent(kind: type[nn.RNNBase], ragged: bool, bias: bool = True) -> nn.Module:
    layer = type(kind.__name__, (Recurrent, kind), {"ragged": ragged})
    return layer(3, 2, num_layers=2 if ragged else 1, bias=bias, batch_first=True, bidirectional=ragged)


def frequencies(x: Tensor) -> Tensor:
    angles = x[..., None] * 2 ** torch.arange(3) * math.pi
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


CASES: dict[str, tuple[nn.Module, tuple[int, ...]]] = {
    "conv2d": (nn.Conv2d(2, 3, 3, padding=1), (2, 2, 3, 4)),
    "conv2d_options": (nn.Conv2d(4, 6, (3, 2), (2, 3), (2, 1), (1, 2), groups=2, bias=False), (1, 4, 4, 6)),
    "conv2d_depthwise": (nn.Conv2d(2, 2, 2, dilation=2, groups=2), (2, 2, 4, 3)),
    "conv2d_sparse": (nn.Conv2d(2, 2, 1, stride=2, padding=(3, 0)), (1, 2, 2, 4)),
    "conv1d": (nn.Conv1d(2, 3, 3, stride=2, padding=1, dilation=2), (2, 2, 8)),
    "conv_transpose2d": (nn.ConvTranspose2d(4, 2, (3, 4), 2, 1, (1, 0), groups=2), (2, 4, 2, 2)),
    "conv_transpose1d": (nn.ConvTranspose1d(2, 3, 2, 2, 1, 2, dilation=3), (2, 2, 3)),
    "max_pool2d": (nn.MaxPool2d(2), (2, 2, 5, 4)),
    "max_pool2d_overlapping": (nn.MaxPool2d(3, 2, 1), (1, 2, 5, 4)),
    "max_pool1d": (nn.MaxPool1d(2, 1, dilation=2), (2, 2, 5)),
    "avg_pool2d": (nn.AvgPool2d((3, 2), (2, 1), 1), (1, 2, 4, 3)),
    "avg_pool1d": (nn.AvgPool1d(3, padding=1, count_include_pad=False), (2, 2, 7)),
    "global_max_pool": (Call(lambda x: F.adaptive_max_pool2d(x, 1).flatten(1)), (2, 2, 2, 3)),
    "global_avg_pool": (Call(lambda x: x.mean(2)), (2, 2, 3)),
    "upsample": (nn.Upsample(scale_factor=2), (2, 2, 3)),
    "upsample_linear": (nn.Upsample(scale_factor=(2, 3), mode="bilinear"), (1, 2, 2, 3)),
    "layer_norm": (nn.LayerNorm(5), (2, 2, 5)),
    "rms_norm": (nn.RMSNorm(5, eps=2**-23), (3, 5)),
    "batch_norm": (nn.BatchNorm2d(3), (2, 3, 2, 2)),
    "batch_norm_evaluation": (nn.BatchNorm1d(3).eval(), (1, 3)),
    "embedding": (Lookup(4, 3), (2, 3)),
    "causal_attention": (Attention(causal=True), (2, 3, 4)),
    "masked_attention": (Attention(causal=False), (2, 5, 4)),
    "lstm": (recurrent(nn.LSTM, ragged=False), (3, 4, 3)),
    "gru": (recurrent(nn.GRU, ragged=False), (3, 4, 3)),
    "lstm_ragged": (recurrent(nn.LSTM, ragged=True, bias=False), (3, 4, 3)),
    "gru_ragged": (recurrent(nn.GRU, ragged=True), (3, 4, 3)),
    "frequency_encoding": (Call(frequencies), (3, 2)),
    "hash_grid": (HashGrid(smooth=False), (4, 3)),
    "hash_grid_smooth": (HashGrid(smooth=True), (4, 2)),
    "sequential": (
        nn.Sequential(nn.Flatten(), nn.Linear(6, 3), nn.Tanh(), nn.Sequential(nn.Linear(3, 2, bias=False), nn.GELU())),
        (2, 2, 3),
    ),
}


def gradients(total: Tensor, variables: list[Tensor]) -> list[Tensor]:
    anchored = total + sum(0 * v.square().sum() for v in variables)  # so that zeros are found like any other gradient
    return list(torch.autograd.grad(anchored, variables, create_graph=True))


def records() -> Iterator[tuple[str, Tensor]]:
    for case, (layer, shape) in CASES.items():
        layer.load_state_dict({name: pattern(name, tuple(old.shape)) for name, old in layer.state_dict().items()})
        x = pattern("x", shape).requires_grad_()
        variables = {"x": x, **dict(layer.named_parameters())}
        y = layer(x)
        first = gradients(weighted_sum(y), list(variables.values()))
        second = gradients(sum(map(weighted_sum, first), torch.zeros(())), list(variables.values()))
        yield case, y
        yield from ((f"{case}:{name}", torch.tensor(value.shape)) for name, value in layer.state_dict().items())
        yield from ((f"{case}>{name}", value) for name, value in layer.named_buffers())
        for name, derivative, curvature in zip(variables, first, second):
            yield from ((f"{case}/{name}", derivative), (f"{case}//{name}", curvature))


if __name__ == "__main__":
    lines = (" ".join([name, *(f"{v:.9g}" for v in tensor.flatten().tolist())]) + "\n" for name, tensor in records())
    Path(__file__).with_name("pytorch.txt").write_text("".join(lines))
