import torch

from pyro_ops import Data, SDENet
from pyro_ops.posterior.novelty import Novelty


def test_inputs_that_leave_the_components_are_novel_however_ordinary_they_are_along_them():
    generator = torch.Generator().manual_seed(0)

    def images(count, border):
        pixels = border * torch.randn(count, 24, 24, generator=generator)
        pixels[:, 4:20, 4:20] = torch.randn(count, 16, 16, generator=generator)
        return Data(pixels, outputs=torch.arange(count) % 2)

    train = images(1200, 0.1)
    model = SDENet(train, width=2, depth=2)
    novelty = Novelty.of(model, train)
    familiar, strange = (novelty(model, images(200, border)) for border in (0.1, 0.25))
    assert familiar.max() < 1 < strange.min()
    novelty.rest_threshold = None
    assert novelty(model, images(200, 0.25)).max() < 1


def test_gaussian_inputs_seldom_leave_the_range_of_others_like_them():
    torch.manual_seed(0)
    shares = []
    for _ in range(20):
        train = Data(torch.randn(300, 2), outputs=torch.randn(300))
        model = SDENet(train, width=2, depth=2)
        excursions = Novelty.of(model, train).excursions(model, Data(torch.randn(1000, 2)))
        shares.append(float((excursions > 1).any(1).float().mean()))
    assert sum(share > 0.01 for share in shares) <= 2  # the share at which `predict` warns
