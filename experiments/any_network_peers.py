"""Networks as their users write and train them, with no thought of this library."""

import torch
from torch import nn
from tqdm.auto import trange


class Standardised(nn.Module):
    """Maps fields `(functions, grid…)` in the user's units, through a network of one channel in and out."""

    def __init__(self, network: nn.Module, inputs: torch.Tensor, outputs: torch.Tensor) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("units", torch.stack([*torch.std_mean(inputs), *torch.std_mean(outputs)]))

    def forward(self, inputs):
        input_scale, input_mean, scale, mean = self.units
        return mean + scale * self.network((inputs[:, None] - input_mean) / input_scale)[:, 0]


def fno(grid: tuple[int, ...]) -> nn.Module:
    from neuralop.models import FNO

    modes, width = ((32,), 24) if len(grid) == 1 else ((12, 12), 12)
    return FNO(modes, in_channels=1, out_channels=1, hidden_channels=width)


class UNet(nn.Module):
    def __init__(self, grid: tuple[int, ...]) -> None:
        super().__init__()
        flat = len(grid) == 1
        convolution, norm = (nn.Conv1d, nn.BatchNorm1d) if flat else (nn.Conv2d, nn.BatchNorm2d)
        widths, kernel = ((12, 16, 24, 32, 32), 5) if flat else ((8, 16, 32, 48), 3)

        def block(given: int, made: int) -> nn.Module:
            layers = [convolution(given, made, kernel, padding="same"), norm(made), nn.ReLU()]
            return nn.Sequential(
                *layers, convolution(made, made, kernel, padding="same"), norm(made), nn.ReLU()
            )

        self.down = nn.ModuleList(map(block, (1, *widths), widths))
        self.up = nn.ModuleList(block(sum(widths[n : n + 2]), widths[n]) for n in range(len(widths) - 1))
        self.pool, self.last = (nn.MaxPool1d if flat else nn.MaxPool2d)(2), convolution(widths[0], 1, 1)

    def forward(self, x):
        skips = []
        for block in self.down:
            skips.append(block(self.pool(skips[-1]) if skips else x))
        x = skips.pop()
        for block, skip in zip(self.up[::-1], skips[::-1], strict=True):
            x = block(torch.cat([nn.functional.interpolate(x, skip.shape[2:]), skip], 1))
        return self.last(x)


class Transformer(nn.Module):
    """A token for each four samples of a curve."""

    def __init__(self, grid: tuple[int, ...], width: int = 64) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(4, width), nn.Linear(width, 4)
        self.positions = nn.Parameter(0.3 * torch.randn(grid[0] // 4, width))
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, 0.0, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 3)

    def forward(self, x):
        return self.last(self.encoder(self.first(x.reshape(len(x), -1, 4)) + self.positions)).view_as(x)


class LSTM(nn.Module):
    def __init__(self, grid: tuple[int, ...], width: int = 64) -> None:
        super().__init__()
        self.lstm, self.last = nn.LSTM(1, width, 2, batch_first=True), nn.Linear(width, 1)

    def forward(self, x):
        return self.last(self.lstm(x.mT)[0]).mT


def classifier() -> nn.Module:
    """For pictures of 8 × 8 pixels."""
    layers = [nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU()]
    layers += [nn.Flatten(), nn.Dropout(0.2), nn.Linear(32 * 6 * 6, 64), nn.ReLU(), nn.Linear(64, 10)]
    return nn.Sequential(*layers)


NETWORKS = {"FNO": fno, "U-Net": UNet, "Transformer": Transformer, "LSTM": LSTM}


def train(
    module: nn.Module, inputs: torch.Tensor, outputs: torch.Tensor, steps: int, batch: int = 16
) -> None:
    """AdamW under a one-cycle schedule, on the squared error or the cross-entropy."""
    loss = nn.functional.mse_loss if outputs.is_floating_point() else nn.functional.cross_entropy
    unit = outputs.var() if outputs.is_floating_point() else 1
    optimiser = torch.optim.AdamW(module.parameters(), weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, steps, pct_start=0.1)
    for _ in trange(steps, desc="training", mininterval=5, leave=False):
        chosen = torch.randint(len(inputs), (batch,))
        optimiser.zero_grad()
        (loss(module(inputs[chosen]), outputs[chosen]) / unit).backward()
        optimiser.step()
        schedule.step()
    module.eval()
