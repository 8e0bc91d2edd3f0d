import torch

module = torch.nn.Linear(20, 12)
x, x_held, x_new = torch.randn(3, 12, 20)
y, y_held = (module(own).detach() + 0.1 * torch.randn(12, 12) for own in (x, x_held))
