import torch

from pyro_ops.ridge import ridge, ridge_predictions


def test_both_forms_recover_an_exact_affine_map():
    features, slopes = torch.randn(40, 5, dtype=torch.float64), torch.randn(5, 7, dtype=torch.float64)
    targets = features @ slopes + 3
    torch.testing.assert_close(ridge(features, targets)[0], torch.cat([slopes, torch.full((1, 7), 3.0)]))
    torch.testing.assert_close(ridge_predictions(features[:30], targets[:30], features[30:])[0], targets[30:])
