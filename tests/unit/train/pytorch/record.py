"""Makes the files that pytorch_test.cpp reads, from the twin of its model.

theirs.safetensors   weights trained by PyTorch
ours.safetensors     weights trained by fusegrad. To renew them before this runs:
                     train_test --no-skip --test-case='record weights for PyTorch'
outputs.safetensors  an input, and what PyTorch makes of it with each set of weights
"""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file, save_model
from torch import nn

HERE = Path(__file__).parent


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 5, 3, padding=1), nn.BatchNorm2d(5), nn.ReLU(), nn.MaxPool2d(2))
        self.attention = nn.MultiheadAttention(6, 2, batch_first=True)
        self.norm = nn.LayerNorm(6)
        self.dropout = nn.Dropout(0.5)
        self.twins = nn.ModuleList([nn.Linear(6, 6), nn.Linear(6, 6)])
        self.twins[1].weight = self.twins[0].weight

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        tokens = self.stem(image).flatten(2)
        mixed = self.dropout(self.norm(tokens + self.attention(tokens, tokens, tokens)[0]))
        return self.twins[1](self.twins[0](mixed).tanh())


def main() -> None:
    torch.manual_seed(0)
    theirs = Net()
    optimizer = torch.optim.Adam(theirs.parameters(), lr=0.02)
    for _ in range(20):
        optimizer.zero_grad()
        (theirs(torch.randn(8, 2, 4, 6)) - 1).square().mean().backward()
        optimizer.step()
    save_model(theirs, str(HERE / "theirs.safetensors"))

    ours = Net()
    ours.load_state_dict(load_file(HERE / "ours.safetensors"), strict=True)

    image = torch.randn(3, 2, 4, 6)
    with torch.no_grad():
        outputs = {name: net.double().eval()(image.double()) for name, net in [("theirs", theirs), ("ours", ours)]}
    save_file({"image": image, **outputs}, HERE / "outputs.safetensors")


if __name__ == "__main__":
    main()
