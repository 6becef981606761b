"""The steps of ../models in PyTorch.

Each function returns a module for Adam to train, or a list of tensors whose gradients are wanted, and the loss.
"""
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

GPU = torch.cuda.is_available()
rand = torch.randn


def rows(batch):
    return batch if GPU else max(1, batch // 16)


def stack(widths, activation):
    return nn.Sequential(*[m for a, b in pairwise(widths) for m in (nn.Linear(a, b), activation())][:-1])


def classify(net, batch, side, classes):
    net = net.to(memory_format=torch.channels_last)
    x = rand(batch, 3, side, side).contiguous(memory_format=torch.channels_last)
    y = torch.randint(classes, (batch,))
    return net, lambda: F.cross_entropy(net(x), y)


def normed(a, b, kernel, stride=1, groups=1):
    return nn.Sequential(nn.Conv2d(a, b, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(b))


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.n1, self.n2 = heads, nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        b, t, c = x.shape
        q, k, v = self.qkv(self.n1(x)).view(b, t, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(b, t, c))
        return x + self.down(F.gelu(self.up(self.n2(x)), approximate="tanh"))


def resnet18_net():
    class Basic(nn.Module):
        def __init__(self, a, b, stride=1):
            super().__init__()
            self.main = nn.Sequential(normed(a, b, 3, stride), nn.ReLU(), normed(b, b, 3))
            self.skip = nn.Identity() if stride == 1 else normed(a, b, 1, stride)

        def forward(self, x):
            return F.relu(self.main(x) + self.skip(x))

    blocks = [(64, 64), (64, 64), (64, 128, 2), (128, 128), (128, 256, 2), (256, 256), (256, 512, 2), (512, 512)]
    return nn.Sequential(normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), *[Basic(*b) for b in blocks],
                         nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


def resnet18():
    return classify(resnet18_net(), rows(64), 224, 1000)


def resnet18_infer(precision):
    net = resnet18_net().eval().requires_grad_(False).to(memory_format=torch.channels_last)
    x = rand(1, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    if precision == "bf16":
        net, x = net.bfloat16(), x.bfloat16()
    return [], lambda: net(x)


def mobilenet():
    class Inverted(nn.Module):
        def __init__(self, a, b, stride=1):
            super().__init__()
            self.adds = stride == 1 and a == b
            self.main = nn.Sequential(normed(a, 6 * a, 1), nn.ReLU6(), normed(6 * a, 6 * a, 3, stride, 6 * a), nn.ReLU6(),
                                      normed(6 * a, b, 1))

        def forward(self, x):
            return x + self.main(x) if self.adds else self.main(x)

    blocks = [(16, 24, 2), (24, 24), (24, 32, 2), (32, 32), (32, 64, 2), (64, 64), (64, 96), (96, 160, 2)]
    return classify(nn.Sequential(normed(3, 16, 3, 2), nn.ReLU(), *[Inverted(*b) for b in blocks], nn.AdaptiveAvgPool2d(1),
                                  nn.Flatten(), nn.Linear(160, 100)), rows(64), 128, 100)


def unet():
    def double(a, b):
        return nn.Sequential(*[m for c in (a, b) for m in (nn.Conv2d(c, b, 3, padding=1), nn.GroupNorm(8, b), nn.SiLU())])

    net = nn.ModuleList([double(3, 64), double(64, 128), double(128, 256), double(384, 128), double(192, 64),
                         nn.Conv2d(64, 3, 3, padding=1)]).to(memory_format=torch.channels_last)
    d1, d2, mid, u2, u1, last = net
    x, y = (rand(rows(32), 3, 64, 64).contiguous(memory_format=torch.channels_last) for _ in range(2))

    def loss():
        a = d1(x)
        c = d2(F.avg_pool2d(a, 2))
        e = u2(torch.cat([F.interpolate(mid(F.avg_pool2d(c, 2)), scale_factor=2), c], 1))
        return F.mse_loss(last(u1(torch.cat([F.interpolate(e, scale_factor=2), a], 1))), y)

    return net, loss


def gpt2():
    words, places = nn.Embedding(50304, 768), nn.Embedding(1024, 768)
    nn.init.normal_(words.weight, std=0.02)
    body = nn.Sequential(*[Block(768, 12) for _ in range(12)], nn.LayerNorm(768))
    x, y = torch.randint(50304, (rows(8), 1024)), torch.randint(50304, (rows(8) * 1024,))
    return (nn.ModuleList([words, places, body]),
            lambda: F.cross_entropy(F.linear(body(words(x) + places.weight), words.weight).flatten(0, 1), y))


def attention():
    q, k, v = (rand(rows(2), 16, 4096, 128, requires_grad=True) for _ in range(3))
    return [q, k, v], lambda: F.scaled_dot_product_attention(q, k, v, is_causal=True).float().square().mean()


def recurrent(cell, outputs, x):
    out, y = nn.Linear(cell.hidden_size, outputs), rand(*x.shape[:2], outputs)
    return nn.ModuleList([cell, out]), lambda: F.mse_loss(out(cell(x)[0]), y)


def lstm():
    return recurrent(nn.LSTM(64, 256, 2, batch_first=True), 64, rand(rows(64), 128, 64))


def gru_audio():
    return recurrent(nn.GRU(1, 32, batch_first=True), 1, rand(40, 2048, 1))


def lstm_ragged():
    cell, out = nn.LSTM(40, 100, 3, batch_first=True, bidirectional=True), nn.Linear(200, 4)
    x, y = rand(rows(48), 150, 40), rand(rows(48), 150, 4)
    lengths = torch.randint(75, 150, (len(x),)).sort(descending=True).values.cpu()
    packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True)
    wanted = nn.utils.rnn.pack_padded_sequence(y, lengths, batch_first=True).data
    return nn.ModuleList([cell, out]), lambda: F.mse_loss(out(cell(packed)[0].data), wanted)


def own_cell():
    driving, recurrent, norm, out = nn.Linear(32, 192), nn.Linear(96, 192), nn.LayerNorm(192), nn.Linear(96, 4)
    first, x, y = rand(rows(128), 96), rand(200, rows(128), 32), rand(200, rows(128), 4)

    def advance(hidden, driven):
        gate, fresh = norm(driven + recurrent(hidden)).chunk(2, 1)
        return hidden + gate.sigmoid() * (fresh.tanh() - hidden)

    def loss(advance=advance):
        states = [first]
        for driven in driving(x).unbind():
            states.append(advance(states[-1], driven))
        return F.mse_loss(out(torch.stack(states[1:])), y)

    loss.compiled = lambda fast=torch.compile(advance): loss(fast)
    return nn.ModuleList([driving, recurrent, norm, out]), loss


def siren():
    class Sine(nn.Module):
        def forward(self, x):
            return x.sin()

    net, x, y = stack([2, 256, 256, 256, 256, 256, 3], Sine), rand(rows(1 << 17), 2), rand(rows(1 << 17), 3)
    return net, lambda: F.mse_loss(net(x), y)


def gnn():
    def mlp(a):
        return nn.Sequential(nn.Linear(a, 128), nn.ReLU(), nn.Linear(128, 128), nn.LayerNorm(128))

    n = rows(16000)
    net = nn.ModuleList([mlp(8), mlp(4), nn.Linear(128, 3), nn.ModuleList([nn.ModuleList([mlp(384), mlp(256)]) for _ in range(4)])])
    nodes, edges, y, source, target = rand(n, 8), rand(6 * n, 4), rand(n, 3), torch.randint(n, (6 * n,)), torch.randint(n, (6 * n,))

    def loss():
        v, e = net[0](nodes), net[1](edges)
        for edge, node in net[3]:
            e = e + edge(torch.cat([e, v.index_select(0, source), v.index_select(0, target)], 1))
            v = v + node(torch.cat([v, torch.zeros_like(v).index_add(0, target, e)], 1))
        return F.mse_loss(net[2](v), y)

    return net, loss


def neural_ode():
    f, x, y, dt = stack([8, 64, 64, 8], nn.Tanh), rand(rows(1024), 8), rand(rows(1024), 8), 0.01

    def advance(s):
        k1 = f(s)
        k2 = f(s + dt / 2 * k1)
        k3 = f(s + dt / 2 * k2)
        return s + dt / 6 * (k1 + 2 * (k2 + k3) + f(s + dt * k3))

    def loss(advance=advance):
        s = x
        for _ in range(100):
            s = advance(s)
        return F.mse_loss(s, y)

    loss.compiled = lambda fast=torch.compile(advance): loss(fast)
    return f, loss


def ppo():
    actor, critic, log_deviation = stack([17, 64, 64, 6], nn.Tanh), stack([17, 64, 64, 1], nn.Tanh), nn.Parameter(torch.zeros(6))
    seen, action, old, gain, worth = rand(256, 17), rand(256, 6), rand(256), rand(256), rand(256, 1)

    def loss():
        log_p = (-0.5 * ((action - actor(seen)) * (-log_deviation).exp()) ** 2 - log_deviation).sum(1)
        ratio, advantage = (log_p - old).exp(), (gain - gain.mean()) / (gain.std() + 1e-8)
        return -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean() + 0.5 * F.mse_loss(critic(seen), worth)

    loss.clip = 0.5
    return nn.ModuleList([actor, critic, nn.ParameterList([log_deviation])]), loss


def arm():
    angles, goal, unit = rand(rows(1 << 16), 7, requires_grad=True), rand(rows(1 << 16), 3), torch.eye(3)

    def cross(a, b):
        return a.roll(-1, 1) * b.roll(1, 1) - a.roll(1, 1) * b.roll(-1, 1)

    def compose(p, q):
        (a, u), (b, v) = p.split([1, 3], 1), q.split([1, 3], 1)
        return torch.cat([a * b - (u * v).sum(1, keepdim=True), a * v + b * u + cross(u, v)], 1)

    def rotate(q, x):
        w, u = q.split([1, 3], 1)
        twice = 2 * cross(u, x)
        return x + w * twice + cross(u, twice)

    def loss():
        tip, pose = 0 * goal, None
        for joint, angle in enumerate(angles.split(1, 1)):
            turn = torch.cat([(angle / 2).cos(), (angle / 2).sin() * unit[joint % 3]], 1)
            pose = turn if pose is None else compose(pose, turn)
            tip = tip + rotate(pose, 0 * goal + 0.3 * unit[(joint + 1) % 3])
        return (tip - goal).square().sum()

    return [angles], loss


def xent_weighted():
    classes = 1 << 17
    logits = rand(rows(2048), classes, requires_grad=True)
    y, weight = torch.randint(classes, (rows(2048),)), torch.rand(classes)
    return [logits], lambda: F.cross_entropy(logits, y, weight)


STEPS = (resnet18, mobilenet, unet, gpt2, attention, siren, gnn, neural_ode, ppo, arm)
# Each is one call of cuDNN or oneDNN, which torch.compile leaves as it is.
RECURRENT = {
    "lstm": lstm,
    "gru_audio": gru_audio,
    "gru-8": lambda: recurrent(nn.GRU(4, 8, batch_first=True), 4, rand(rows(256), 512, 4)),
    "lstm-512": lambda: recurrent(nn.LSTM(128, 512, batch_first=True), 4, rand(rows(32), 100, 128)),
    "lstm-ragged": lstm_ragged,
}
MODELS = {step.__name__: step for step in STEPS} | RECURRENT | {"own-cell": own_cell, "xent-weighted": xent_weighted}
