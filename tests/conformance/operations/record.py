"""Writes pytorch.txt: the operands of the reference tests, and what PyTorch makes of them in float64."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

sys.path.append(str(Path(__file__).resolve().parents[2] / "support"))
from recorded import draw, write  # noqa: E402

torch.manual_seed(0)

x, y, p, chance = draw(-2, 2, 3, 4), draw(-2, 2, 3, 4), draw(0.5, 2, 3, 4), draw(0.1, 0.9, 3, 4)
row, weights, cube = draw(-2, 2, 4), draw(0.5, 2, 4), draw(-2, 2, 2, 3, 4)
shares = torch.randn(3, 4).softmax(1).double().requires_grad_()
fixed, signs = draw(0.5, 2, 4).detach(), draw(-1, 1, 3, 4).detach().sign()
labels, places, grid = torch.tensor([3, 0, 1]), torch.randint(4, (3, 4)), torch.randint(3, (2, 4))

VARIABLES = {"x": x, "y": y, "p": p, "chance": chance, "shares": shares, "row": row, "weights": weights, "cube": cube}
CONSTANTS = {"fixed": fixed, "signs": signs, "labels": labels, "places": places, "grid": grid}

CASES: dict[str, Callable[[], torch.Tensor]] = {
    # Elementwise
    "arithmetic": lambda: -x * y + row / p - 2,
    "where": lambda: torch.where((x > 0) & (y <= 1) | ~(p < 1.5), x * x, y),
    "clamp": lambda: x.clamp(-1, 0.5),
    "minimum": lambda: x.minimum(y),
    "maximum": lambda: x.maximum(y),
    "pow": lambda: p**x,
    "atan2": lambda: x.atan2(y),
    "prelu": lambda: F.prelu(x, row),
    "exp": lambda: x.exp(),
    "expm1": lambda: x.expm1(),
    "sin": lambda: x.sin(),
    "cos": lambda: x.cos(),
    "tanh": lambda: x.tanh(),
    "erf": lambda: x.erf(),
    "abs": lambda: x.abs(),
    "sign": lambda: x.sign(),
    "floor": lambda: x.floor(),
    "ceil": lambda: x.ceil(),
    "round": lambda: x.round(),
    "reciprocal": lambda: x.reciprocal(),
    "log": lambda: p.log(),
    "log1p": lambda: p.log1p(),
    "sqrt": lambda: p.sqrt(),
    "rsqrt": lambda: p.rsqrt(),
    "tan": lambda: chance.tan(),
    "relu": lambda: F.relu(x),
    "leaky_relu": lambda: F.leaky_relu(x),
    "elu": lambda: F.elu(x),
    "selu": lambda: F.selu(x),
    "gelu": lambda: F.gelu(x),
    "silu": lambda: F.silu(x),
    "mish": lambda: F.mish(x),
    "sigmoid": lambda: F.sigmoid(x),
    "softplus": lambda: F.softplus(x),
    "softsign": lambda: F.softsign(x),
    "glu": lambda: F.glu(x),
    "relu6": lambda: F.relu6(x * 4),
    "leaky_relu_slope": lambda: F.leaky_relu(x, 0.2),
    "elu_alpha": lambda: F.elu(x, 0.5),
    "celu": lambda: F.celu(x, 0.5),
    "gelu_tanh": lambda: F.gelu(x, approximate="tanh"),
    "gelu_sigmoid": lambda: x * (1.702 * x).sigmoid(),
    "log_sigmoid": lambda: F.logsigmoid(x),
    "softplus_beta": lambda: F.softplus(x, 2),
    "hard_swish": lambda: F.hardswish(x * 2),
    "step": lambda: (x > 0.5).double(),
    "softmax": lambda: x.softmax(-1),
    "log_softmax": lambda: x.log_softmax(0),
    # Reductions
    "sum": lambda: cube.sum((0, 2), keepdim=True),
    "mean": lambda: x.mean(1),
    "max": lambda: x.amax(0),
    "min": lambda: x.min(),
    "prod": lambda: x.prod(1),
    "var": lambda: x.var(1),
    "var_correction": lambda: cube.var((0, 2), correction=0, keepdim=True),
    "std_dev": lambda: x.std(),
    "median": lambda: x.median(1).values,
    "logsumexp": lambda: x.logsumexp(1, keepdim=True),
    "argmax": lambda: x.argmax(1),
    "argmin": lambda: x.argmin(),
    "cumsum": lambda: x.cumsum(0),
    "norm": lambda: x.norm(dim=1),
    "norm_1": lambda: x.norm(1, 1),
    "norm_3": lambda: x.norm(3, 1),
    "norm_infinity": lambda: x.norm(torch.inf, 1),
    "dot": lambda: row.dot(weights),
    "matmul_vector": lambda: x @ row,
    "matmul_broadcast": lambda: x.T @ cube,
    # Views
    "reshape": lambda: cube.permute(2, 0, 1).reshape(4, 6),
    "concat": lambda: torch.cat([x, y[1:]]),
    "split": lambda: x.tensor_split([1, 3], 1)[1],
    "stack": lambda: torch.stack([x, y], -1),
    "flip": lambda: x.flip(1),
    "roll": lambda: x.roll(-5, 1),
    "broadcast_to": lambda: row.expand(2, 4),
    "pad_constant": lambda: F.pad(x, (2, 1), value=7),
    "pad_edge": lambda: F.pad(x, (2, 1), "replicate"),
    "pad_reflect": lambda: F.pad(x, (3, 1), "reflect"),
    "pad_periodic": lambda: F.pad(x, (2, 1), "circular"),
    "pad_reflect_far": lambda: row[np.pad(range(4), (8, 4), "reflect")],
    "pad_periodic_far": lambda: row[np.pad(range(4), (5, 9), "wrap")],
    "gather": lambda: x[:, places],
    "gather_along": lambda: x.gather(1, places),
    "scatter_add": lambda: row.index_add(0, places.flatten(), x.flatten()),
    "scatter_add_along": lambda: x.scatter_add(1, places, y),
    "one_hot": lambda: F.one_hot(labels, 4),
    # Ensembles
    "ensemble_sum": lambda: x + y + p,
    "ensemble_average": lambda: (x + y + p) / 3,
    "ensemble_weighted": lambda: torch.stack([x, y, p, chance], -1) @ weights / weights.sum(),
    "ensemble_max": lambda: x.maximum(y),
    "ensemble_min": lambda: x.minimum(y),
    "ensemble_median": lambda: torch.stack([x, y, p]).median(0).values,
    "ensemble_geometric": lambda: (p * chance).sqrt(),
    # Losses
    "mse": lambda: F.mse_loss(x, y),
    "mae": lambda: F.l1_loss(x, y, reduction="sum"),
    "mean_bias": lambda: (x - y).mean(),
    "smooth_l1": lambda: F.smooth_l1_loss(x, y, reduction="none"),
    "smooth_l1_beta": lambda: F.smooth_l1_loss(x, y, beta=2),
    "huber": lambda: F.huber_loss(x, y, reduction="none"),
    "huber_delta": lambda: F.huber_loss(x, y, delta=2),
    "log_cosh": lambda: (x - y).cosh().log(),
    "bce": lambda: F.binary_cross_entropy(chance, shares),
    "bce_weights": lambda: F.binary_cross_entropy(chance, shares, fixed, reduction="none"),
    "bce_logits": lambda: F.binary_cross_entropy_with_logits(x, chance),
    "bce_logits_weights": lambda: F.binary_cross_entropy_with_logits(x, chance, fixed, pos_weight=fixed + 1),
    "gaussian_nll": lambda: F.gaussian_nll_loss(x, y, p),
    "gaussian_nll_options": lambda: F.gaussian_nll_loss(x, y, p, full=True, eps=1, reduction="none"),
    "kl": lambda: F.kl_div(x, shares, reduction="none"),
    "kl_log_target": lambda: F.kl_div(x, y, reduction="sum", log_target=True),
    "hinge": lambda: (1 - x * signs).clamp(min=0).mean(),
    "hinge_margin": lambda: (0.5 - x * signs).clamp(min=0),
    "margin_ranking": lambda: F.margin_ranking_loss(x, y, signs),
    "margin_ranking_margin": lambda: F.margin_ranking_loss(x, y, signs, 1, reduction="none"),
    "triplet": lambda: F.triplet_margin_loss(x, y, p),
    "triplet_options": lambda: F.triplet_margin_loss(x, y, p, 2, 1, 0.1, True, reduction="none"),
    "cosine": lambda: F.cosine_similarity(x, y).mean(),
    "cosine_options": lambda: F.cosine_similarity(x, y, 0, 2),
    # Class losses
    "cross_entropy": lambda: F.cross_entropy(x, labels),
    "cross_entropy_options": lambda: F.cross_entropy(x, labels, fixed, ignore_index=0, label_smoothing=0.1),
    "cross_entropy_axis": lambda: F.cross_entropy(cube, grid, reduction="none"),
    "cross_entropy_samples": lambda: (F.cross_entropy(x, labels, reduction="none") * (labels + 1)).mean(),
    "cross_entropy_shares": lambda: F.cross_entropy(x, shares, fixed, label_smoothing=0.1),
    "nll": lambda: F.nll_loss(x, labels, fixed),
    "categorical": lambda: -(shares * chance.log()).sum(1).mean(),
    "categorical_labels": lambda: F.nll_loss(chance.log(), labels, reduction="sum"),
}


if __name__ == "__main__":
    write(Path(__file__).with_name("pytorch.txt"), VARIABLES, CONSTANTS, CASES)
