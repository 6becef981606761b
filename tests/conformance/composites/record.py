"""Writes pytorch.txt for the cases of pytorch_test.cpp."""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.nn.functional import scaled_dot_product_attention as attend

sys.path.append(str(Path(__file__).resolve().parents[2] / "support"))
from recorded import draw, write  # noqa: E402

torch.manual_seed(0)

x, y, p, signal = draw(-2, 2, 3, 5), draw(-2, 2, 3, 5), draw(0.5, 2, 3, 5), draw(-1, 1, 36)
holes = torch.tensor([[2, 0, 3, 0, 3], [0, -1, 2, 2, 1], [1, 2, -3, 4, 0]]).double().requires_grad_()
image, volume, filters = draw(-1, 1, 1, 4, 4, 5), draw(-1, 1, 1, 2, 3, 4, 4), draw(-1, 1, 2, 2, 2, 2, 3)
grid, points = draw(-1.6, 1.6, 1, 3, 3, 2), draw(-1.2, 1.2, 1, 2, 1, 3, 3)
wide, four, six = draw(-2, 2, 2, 3, 4), draw(-2, 2, 2, 4, 4), draw(-2, 2, 6, 6)
labels, places = torch.tensor([2, 0, 2]), torch.randint(4, (3, 5))

VARIABLES = {name: globals()[name] for name in "x y p signal holes image volume filters grid points wide four six".split()}
CONSTANTS = {"labels": labels, "places": places}


def parts(z):
    return torch.stack([z.real, z.imag])


def in_turn(target, indices, values):
    """PyTorch's own scatter does not say which of several writers wins."""
    for k in range(indices.shape[1]):
        target = target.scatter(1, indices[:, k : k + 1], values[:, k : k + 1])
    return target


def rotary(features, positions, base, interleaved):
    pairs = features.unflatten(-1, (-1, 2)) if interleaved else features.unflatten(-1, (2, -1)).mT
    angles = positions[:, None] / base ** (torch.arange(pairs.shape[-2]).double() / pairs.shape[-2])
    turned = torch.view_as_real(torch.view_as_complex(pairs.contiguous()) * (1j * angles).exp())
    return (turned if interleaved else turned.mT).flatten(-2)


# Squares make the vectors' signs irrelevant.


def eigh(a):
    values, vectors = torch.linalg.eigh((a + a.mT) / 2)
    return torch.cat([values.flatten(), vectors.square().flatten()])


def svd(a, full):
    u, s, vh = torch.linalg.svd(a, full_matrices=False)
    if full:  # the last row follows from the others, and PyTorch gives it no gradient of its own
        return torch.cat([u.square().flatten(), s.flatten(), complete(vh.square()).flatten()])
    return torch.cat([u.square().flatten(), s.flatten(), vh.square().flatten()])


def complete(squares):
    return torch.cat([squares, 1 - squares.sum(-2, keepdim=True)], -2)


CASES = {
    # Elementwise functions
    "log2": lambda: p.log2(),
    "exp2": lambda: x.exp2(),
    "asinh": lambda: x.asinh(),
    "acosh": lambda: (p + 1).acosh(),
    "atanh": lambda: (x / 3).atanh(),
    "hard_sigmoid": lambda: F.hardsigmoid(2 * x),
    "fmod": lambda: (3 * x).fmod(y),
    "remainder": lambda: (3 * x).remainder(y),
    "remainder_int": lambda: (places - 2).remainder(-3),
    "lerp": lambda: x.lerp(y, p - 1),
    "normalize": lambda: F.normalize(image),
    "normalize_p": lambda: F.normalize(x, p=1, dim=0, eps=3),
    "any": lambda: (x > 1.5).any(1),
    "all": lambda: places.all(0, keepdim=True),
    "tile": lambda: x.tile(2, 1, 2),
    # Sorts and prefix scans
    "sort": lambda: x.sort().values ** 2,
    "sort_descending": lambda: x.sort(0, descending=True).values,
    "argsort": lambda: places.argsort(stable=True),
    "argsort_descending": lambda: places.argsort(stable=True, descending=True),
    "topk": lambda: image.topk(2, 2).values ** 2,
    "topk_indices": lambda: x.topk(3, largest=False).indices,
    "searchsorted": lambda: torch.searchsorted(x.sort().values, y),
    "searchsorted_right": lambda: torch.searchsorted(places.flatten().sort().values, places, right=True),
    "cumprod": lambda: x.cumprod(1),
    "cumprod_zeros": lambda: holes.cumprod(1),
    "cumprod_exclusive": lambda: F.pad(x, (0, 0, 1, -1), value=1).cumprod(0),
    "cumsum_exclusive_reverse": lambda: x.flip(1).cumsum(1).flip(1) - x,
    "cummax": lambda: holes.cummax(1).values ** 2 + holes.cummax(1).values,
    "cummin_reverse": lambda: x.flip(0).cummin(0).values.flip(0),
    "logcumsumexp": lambda: x.logcumsumexp(1),
    # Scatters
    "scatter_max": lambda: x.scatter_reduce(0, labels[:, None].expand(3, 5), y, "amax") ** 2,
    "scatter_min_along": lambda: x.scatter_reduce(1, places, y, "amin"),
    "scatter_max_ties": lambda: (holes - holes.detach()).scatter_reduce(1, places, holes, "amax"),
    "scatter_min_int": lambda: places.scatter_reduce(1, places, 2 - places, "amin"),
    "scatter": lambda: torch.stack([y[1], x[1], y[2]]) ** 2,
    "scatter_along": lambda: in_turn(x, places, y),
    "segment_softmax": lambda: torch.stack([x[::2].softmax(0)[0], torch.ones(5), x[::2].softmax(0)[1]]),
    # Fourier transforms
    "fft": lambda: parts(torch.fft.fft(torch.complex(x, y))),
    "ifft_2d": lambda: parts(torch.fft.ifftn(torch.complex(x, y), norm="ortho")),
    "rfft": lambda: parts(torch.fft.rfft(signal)),
    "rfft_power": lambda: torch.fft.rfft(x, dim=0).abs(),
    "rfft_3d": lambda: parts(torch.fft.rfftn(image, dim=(1, 3, 2), norm="forward")),
    "irfft": lambda: torch.fft.irfft(torch.complex(x, y)),
    "irfft_odd_2d": lambda: torch.fft.irfftn(torch.complex(x, y), s=(3, 7)),
    "stft": lambda: parts(torch.stft(signal, 16, window=torch.hann_window(16).double(), return_complex=True)),
    "stft_options": lambda: (
        parts(torch.stft(signal, 8, 5, 5, p[0], center=False, normalized=True, return_complex=True))
    ),
    # Resizing
    "resize_nearest": lambda: F.interpolate(image, (7, 3), mode="nearest"),
    "resize_linear": lambda: F.interpolate(image, (7, 3), mode="bilinear"),
    "resize_cubic": lambda: F.interpolate(image, (7, 3), mode="bicubic"),
    "resize_corners": lambda: F.interpolate(image, (3, 8), mode="bilinear", align_corners=True),
    "resize_cubic_corners": lambda: F.interpolate(image, (1, 6), mode="bicubic", align_corners=True),
    "resize_volume": lambda: F.interpolate(volume, (2, 5, 3), mode="trilinear"),
    "upsample_cubic": lambda: F.interpolate(image, scale_factor=(1, 2), mode="bicubic"),
    "upsample_volume": lambda: F.interpolate(volume, scale_factor=(2, 1, 1), mode="trilinear"),
    "pixel_shuffle": lambda: F.pixel_shuffle(image, 2),
    "pixel_unshuffle": lambda: F.pixel_unshuffle(volume, 2),
    "affine_grid": lambda: F.affine_grid(wide[:, :2, :3], (2, 1, 2, 3), False),
    "affine_grid_volume": lambda: F.affine_grid(wide, (2, 1, 2, 3, 2), True),
    # Samples on a grid
    "sample_linear_zeros": lambda: F.grid_sample(image, grid, "bilinear", "zeros", False),
    "sample_linear_border": lambda: F.grid_sample(image, grid, "bilinear", "border", True),
    "sample_linear_reflection": lambda: F.grid_sample(image, grid, "bilinear", "reflection", False),
    "sample_nearest_zeros": lambda: F.grid_sample(image, grid, "nearest", "zeros", True),
    "sample_nearest_reflection": lambda: F.grid_sample(image, grid, "nearest", "reflection", True),
    "sample_cubic_zeros": lambda: F.grid_sample(image, grid, "bicubic", "zeros", False),
    "sample_cubic_border": lambda: F.grid_sample(image, grid, "bicubic", "border", False),
    "sample_cubic_reflection": lambda: F.grid_sample(image, grid, "bicubic", "reflection", True),
    "sample_volume": lambda: F.grid_sample(volume, points, align_corners=False),
    # Convolutions and pools
    "conv3d": lambda: F.conv3d(volume, filters, stride=(1, 2, 1), padding=(1, 0, 1)),
    "conv_transpose3d": lambda: F.conv_transpose3d(volume, filters, None, (2, 1, 1), 1, (1, 0, 0)),
    "conv3d_depthwise": lambda: F.conv3d(volume, filters[:, :1], padding="same", groups=2),
    "conv_same": lambda: F.conv2d(volume[0], filters[0].tile(1, 2, 1, 1)[:, :3], padding="same", dilation=(3, 1)),
    "conv_uneven": lambda: F.conv3d(F.pad(volume, (0, 2, 0, 1, 1, 0)), filters, stride=2),
    "max_pool3d": lambda: F.max_pool3d(volume, 3, (1, 2, 2), 1),
    "avg_pool3d": lambda: F.avg_pool3d(volume, 2, ceil_mode=True),
    "max_pool_ceil": lambda: F.max_pool2d(image, 3, 2, ceil_mode=True),
    "avg_pool_ceil": lambda: F.avg_pool2d(image, 3, 2, 1, True),
    "avg_pool_ceil_inside": lambda: F.avg_pool2d(image, 2, 2, 1, True, False),
    "avg_pool_uneven": lambda: F.avg_pool2d(F.pad(image, (0, 1, 0, 1)), 2, 1),
    "adaptive_avg_pool": lambda: F.adaptive_avg_pool2d(image, (2, 3)),
    "adaptive_max_pool": lambda: F.adaptive_max_pool3d(volume, (2, 2, 5)),
    # Norms, attention and embeddings
    "group_norm": lambda: F.group_norm(image, 2, wide[0, 0], wide[1, 1]),
    "group_norm_layer": lambda: F.group_norm(image, 1),
    "instance_norm": lambda: F.instance_norm(volume),
    "rotary": lambda: rotary(wide, torch.arange(3), 10000, False),
    "rotary_interleaved": lambda: rotary(wide, labels, 50, True),
    "grouped_queries": lambda: attend(image, image[:, :2].cos(), image[:, 2:], is_causal=True, enable_gqa=True),
    "window": lambda: attend(x.T, y.T, p.T, torch.ones(5, 5).tril(1).triu(-1).bool()),
    "causal_window": lambda: attend(x.T, y.T, p.T, torch.ones(5, 5).tril().triu(-2).bool()),
    "padding_idx": lambda: F.embedding(labels, x, padding_idx=-1),
    # Products and parts of matrices
    "einsum_matmul": lambda: torch.einsum("ij,kj->ik", x, y),
    "einsum_implicit": lambda: torch.einsum("kj, ij", x, y),
    "einsum_batch": lambda: torch.einsum("bij,bkj->kbi", wide, four),
    "einsum_trace": lambda: torch.einsum("bii->b", four),
    "einsum_diagonal": lambda: torch.einsum("...ii->i...", four),
    "einsum_outer": lambda: torch.einsum("ij,kl->lik", x, y),
    "einsum_chain": lambda: torch.einsum("ij,bik,bkl->jl", x, wide, four),
    "einsum_broadcast": lambda: torch.einsum("...ij,...jk", wide[:, None], four[None, :, :, :2]),
    "cross": lambda: torch.linalg.cross(x, y, dim=0),
    "trace": lambda: x.trace(),
    "diag_of_matrix": lambda: x.diag(3),
    "diag_of_vector": lambda: x[0].diag(-1),
    "diagonal": lambda: wide.diagonal(-1, 1, 2),
    "diag_embed": lambda: x.diag_embed(1),
    "tril": lambda: wide.tril(),
    "triu": lambda: x.triu(-1),
    # Determinants and inverses
    "det_4": lambda: four.det(),
    "det_6": lambda: (six / 2).det(),
    "det_2": lambda: four[:, :2, :2].det(),
    "inverse_4": lambda: (four + 4 * torch.eye(4).flip(0)).inverse(),
    "inverse_6": lambda: (six + 6 * torch.eye(6)).inverse(),
    # Eigenvalues and singular values
    "eigh_3": lambda: eigh(four[:, :3, :3]),
    "eigh_6": lambda: eigh(six),
    "svd_wide": lambda: svd(wide, True),
    "svd_tall": lambda: svd(x.T, False),
}

if __name__ == "__main__":
    write(Path(__file__).with_name("pytorch.txt"), VARIABLES, CONSTANTS, CASES)
