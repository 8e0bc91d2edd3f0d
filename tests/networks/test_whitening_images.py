import torch

from pyro_ops import Data, SDENet
from pyro_ops.networks.whitening_images import WhiteningStem


def test_whitened_patches_have_unit_covariance():
    images = 10 * torch.randn(200, 9, 8, 2).cumsum(1).cumsum(2)  # every direction is far above the floor
    stem = WhiteningStem((9, 8), 2, 16)
    stem.measure(images)
    patches = torch.nn.functional.unfold(images.permute(0, 3, 1, 2), 2).mT.flatten(0, 1)
    plus, minus = (patches @ stem.whitening).chunk(2, 1)
    torch.testing.assert_close(plus.T @ plus / len(plus), torch.eye(8), atol=0.01, rtol=0)
    torch.testing.assert_close(plus, -minus)


def test_whitening_hardly_amplifies_noise_in_directions_where_the_images_do_not_vary():
    stem = WhiteningStem((9, 8), 2, 16)
    stem.measure(torch.randn(200, 1, 1, 1).expand(-1, 9, 8, 2))
    assert (torch.randn(10_000, 8) @ stem.whitening).std(0).max() < 4


def logits_of(model, images):
    torch.manual_seed(0)
    return model(Data(images))


def test_an_images_logits_depend_on_no_other_image_nor_on_mirroring_if_training_mirrors():
    images = torch.randn(6, 12, 12, 3)
    model = SDENet(Data(images, outputs=torch.arange(6) % 3), width=16, augmentation="mirror")
    logits = logits_of(model, images)
    torch.testing.assert_close(logits_of(model, images[:2]), logits[:2], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(logits_of(model, images.flip(2)), logits)
    assert not torch.allclose(logits_of(model, images.flip(1)), logits, atol=0.01)
