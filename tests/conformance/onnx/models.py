"""Small members of the families of models that people export, and how each of PyTorch's exporters saves them."""
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
import torchvision
import transformers
from torch import nn

Tensors = dict[str, torch.Tensor]


@dataclass
class Sample:
    net: nn.Module
    inputs: Callable[[int], Tensors]  # for 0 and for 1, which differ in every size that is free
    free: dict[int, str] = field(default_factory=lambda: {0: "batch"})


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(11, 32), nn.Tanh(), nn.Linear(32, 32), nn.ELU(), nn.LayerNorm(32))
        self.mean, self.value = nn.Linear(32, 3), nn.Linear(32, 1)
        self.log_deviation = nn.Parameter(torch.zeros(3))

    def forward(self, view: torch.Tensor) -> tuple[torch.Tensor, ...]:
        hidden = self.body(view.clamp(-1.5, 1.5))
        mean = self.mean(hidden)
        return mean, self.log_deviation.exp().expand_as(mean), self.value(hidden).squeeze(-1)


class Recurrent(nn.Module):
    def __init__(self, cell: type[nn.RNNBase]) -> None:
        super().__init__()
        self.cells, self.out = cell(5, 8, num_layers=2, bidirectional=True, batch_first=True), nn.Linear(16, 2)

    def forward(self, steps: torch.Tensor) -> torch.Tensor:
        return self.out(self.cells(steps)[0]).log_softmax(-1)


class Detector(nn.Module):
    """The parts of a YOLO: split blocks, pooling at several scales, an upsampling neck, and boxes from a grid."""

    def __init__(self) -> None:
        super().__init__()

        def unit(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
            convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())

        self.stem, self.branch, self.down = unit(3, 16, 3, 2), unit(8, 8, 3), unit(24, 8, 3, 2)
        self.pool, self.head = nn.MaxPool2d(5, 1, 2), nn.Conv2d(48, 19, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        kept, changed = self.stem(image).chunk(2, 1)
        fine = torch.cat([kept, changed, changed + self.branch(changed)], 1)
        coarse = self.down(fine)
        coarse = torch.cat([coarse, self.pool(coarse), self.pool(self.pool(coarse))], 1)
        maps = self.head(torch.cat([nn.functional.interpolate(coarse, scale_factor=2.0), fine], 1))
        batch, _, height, width = maps.shape
        rows, columns = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
        centres = torch.stack([columns, rows]).view(1, 2, -1)
        bins, classes = maps.view(batch, 19, -1).split([16, 3], 1)
        near, far = (bins.view(batch, 4, 4, -1).softmax(2) * torch.arange(4.0).view(4, 1)).sum(2).chunk(2, 1)
        return torch.cat([centres - near, centres + far, classes.sigmoid()], 1)


class FirstResult(nn.Module):
    def __init__(self, net: nn.Module, *names: str) -> None:
        super().__init__()
        self.net, self.names = net, names

    def forward(self, first: torch.Tensor, second: torch.Tensor | None = None) -> torch.Tensor:
        return self.net(**dict(zip(self.names, (first, second))))[0]


def pictures(side: int) -> Callable[[int], Tensors]:
    return lambda more: {"image": torch.randn(2 + more, 3, side, side)}


def text(more: int) -> Tensors:
    mask = torch.ones(2 + more, 9 + 31 * more, dtype=torch.int64)
    mask[1, -3:] = 0
    return {"tokens": torch.randint(50, mask.shape), "mask": mask}


def steps(more: int) -> Tensors:
    return {"steps": torch.randn(2 + more, 6, 5)}


def detector() -> Sample:
    def inputs(more: int) -> Tensors:
        return {"image": torch.randn(2 + more, 3, 16, 24)}

    return Sample(Detector(), inputs)


def mobilenet() -> Sample:
    block = torchvision.models.mobilenetv3.InvertedResidualConfig
    blocks = [block(16, 3, 16, 16, True, "RE", 2, 1, 1), block(16, 5, 32, 16, True, "HS", 1, 1, 1)]
    return Sample(torchvision.models.MobileNetV3(blocks, 24, num_classes=5), pictures(32))


def resnet() -> Sample:
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")
    return Sample(FirstResult(transformers.ResNetForImageClassification(config), "pixel_values"), pictures(32))


SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
SENTENCES = {0: "batch", 1: "length"}


def vit() -> Sample:
    net = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=24, patch_size=4, **SMALL))
    return Sample(FirstResult(net, "pixel_values"), pictures(24))


def bert() -> Sample:
    net = transformers.BertModel(transformers.BertConfig(vocab_size=50, **SMALL), add_pooling_layer=False)
    net.embeddings.word_embeddings.padding_idx = None  # a file does not say that a row gets no gradient
    return Sample(FirstResult(net, "input_ids", "attention_mask"), text, SENTENCES)


def gpt2() -> Sample:
    config = transformers.GPT2Config(vocab_size=50, n_positions=64, n_embd=32, n_layer=2, n_head=2, use_cache=False)
    return Sample(FirstResult(transformers.GPT2LMHeadModel(config), "input_ids", "attention_mask"), text, SENTENCES)


def whisper() -> Sample:
    config = transformers.WhisperConfig(num_mel_bins=8, d_model=32, encoder_layers=2, encoder_attention_heads=2,
                                        encoder_ffn_dim=48, max_source_positions=40)
    net = transformers.models.whisper.modeling_whisper.WhisperEncoder(config)
    return Sample(FirstResult(net, "input_features"), lambda more: {"mels": torch.randn(2 + more, 8, 80)})


SAMPLES: dict[str, Callable[[], Sample]] = {
    "policy": lambda: Sample(Policy(), lambda more: {"view": torch.randn(2 + more, 11)}),
    "lstm": lambda: Sample(Recurrent(nn.LSTM), steps),
    "gru": lambda: Sample(Recurrent(nn.GRU), steps),
    "resnet": resnet,
    "mobilenet": mobilenet,
    "yolo": detector,
    "vit": vit,
    "bert": bert,
    "gpt2": gpt2,
    "whisper": whisper,
}


def make(name: str) -> Sample:
    """With weights and statistics that all differ, and are large enough to matter."""
    torch.manual_seed(0)
    sample = SAMPLES[name]()
    with torch.no_grad():
        for weight in sample.net.parameters():
            weight += torch.randn_like(weight) * 0.1
        for statistic in (buffer for name, buffer in sample.net.named_buffers() if "running" in name):
            statistic += torch.rand_like(statistic) * 0.5
    sample.net.eval()
    return sample


def export(sample: Sample, path: Path, dynamo: bool, opset: int) -> None:
    inputs = sample.inputs(0)
    sizes = {axis: torch.export.Dim(name, max=64) for axis, name in sample.free.items()}
    free = ({"dynamic_shapes": [sizes] * len(inputs), "verbose": False} if dynamo else
            {"dynamic_axes": dict.fromkeys(inputs, sample.free)})
    torch.onnx.export(sample.net, tuple(inputs.values()), path, input_names=list(inputs), opset_version=opset,
                      dynamo=dynamo, **free)
