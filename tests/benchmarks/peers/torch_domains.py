"""The steps of ../models/domains.cpp in PyTorch. Single operations return a function that runs both passes."""
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch_models import rand, rows, stack


def with_gradients(function, *operands):
    operands = [x.requires_grad_() for x in operands]
    seed = torch.randn_like(function(*operands))
    return lambda: torch.autograd.grad(function(*operands), operands, seed)


def scatter_max(nodes=1 << 15, edges=1 << 18):
    at = torch.randint(nodes, (edges, 1)).expand(edges, 32)
    return with_gradients(lambda x, values: x.scatter_reduce(0, at, values, "amax"), rand(nodes, 32), rand(edges, 32))


def grid_sample():
    image, grid = rand(16, 16, 128, 128), torch.rand(16, 128, 128, 2)
    return with_gradients(lambda x, at: F.grid_sample(x, 2 * at - 1, align_corners=False), image, grid)


def nerf(near=1.7, far=4.3, samples=32):
    coarse, fine = (stack([36, 64, 64, 64, 4], nn.ReLU) for _ in range(2))
    direction, wanted = F.normalize(rand(rows(4096), 3)), rand(rows(4096), 3)
    rates, strata, stratum = math.pi * 2.0 ** torch.arange(6), torch.arange(samples), (far - near) / samples

    def render(field, depths):
        angles = ((depths[..., None] - 3) * direction[:, None] / 4)[..., None] * rates
        colour, density = field(torch.stack([angles.sin(), angles.cos()], -1).flatten(2)).split(3, 2)
        lengths = F.pad(depths[:, 1:], (0, 1), value=far) - depths
        thickness = 10 * F.softplus(density[..., 0] - 3) * lengths
        # The gradient of cumprod asks the host whether there are zeros, which no CUDA graph can hold.
        weights = (1 - (-thickness).exp()) * (thickness - thickness.cumsum(1)).exp()
        return 1 + (weights[..., None] * (colour.sigmoid() - 1)).sum(1), weights

    def loss():
        first, second = torch.rand(2, len(wanted), samples, device=wanted.device)
        depths = near + (strata + first) * stratum
        rough, weights = render(coarse, depths)
        shares, quantiles = F.normalize(weights.detach() + 1e-3, p=1), (strata + second) / samples
        before = shares.cumsum(1) - shares
        index = (torch.searchsorted(before, quantiles, right=True) - 1).clamp(min=0)
        within = (quantiles - before.gather(1, index)) / shares.gather(1, index)
        more = near + (index + within.clamp(max=1)) * stratum
        sharp, _ = render(fine, torch.cat([depths, more], 1).sort().values)
        return F.mse_loss(rough, wanted) + F.mse_loss(sharp, wanted)

    return nn.ModuleList([coarse, fine]), loss


def amp():
    memory, out = nn.GRU(1, 16, batch_first=True), nn.Linear(16, 1)
    dry, wet = 0.1 * rand(16, 1280, 1), rand(16, 1024)
    windows = [torch.hann_window(frame) for frame in (64, 256, 512)]

    def error_to_signal(made, wanted):
        return (made - wanted).square().sum() / (wanted.square().sum() + 1e-6)

    def magnitudes(x, window):
        spectrum = torch.view_as_real(torch.stft(x, len(window), window=window, return_complex=True))
        return (spectrum.square().sum(-1) + 1e-4).sqrt()

    def loss():
        made = out(memory(8 * dry)[0])[:, 256:, 0].to(wet.dtype)
        pairs = [(magnitudes(made, window), magnitudes(wet, window)) for window in windows]
        spectral = sum(error_to_signal(a, b).sqrt() + F.l1_loss(a.log(), b.log()) for a, b in pairs)
        return error_to_signal(made, wet) + 0.02 * spectral

    return nn.ModuleList([memory, out]), loss


DOMAIN_MODELS = {"nerf": nerf, "amp": amp}
DOMAIN_OPERATIONS = {
    "sort": lambda _: with_gradients(lambda x: x.sort(stable=True).values, rand(10**7)),
    "sort-rows": lambda _: with_gradients(lambda x: x.sort(stable=True).values, rand(65536, 128)),
    "topk": lambda _: with_gradients(lambda x: x.topk(16).values, rand(1024, 16384)),
    "scatter_max": lambda _: scatter_max(),
    "grid_sample": lambda _: grid_sample(),
    "rfft": lambda _: with_gradients(torch.fft.rfft, rand(4096, 1024)),
}
