import torch

import pyro_ops

data = small_operator(30)
pyro_ops.fit(pyro_ops.DeepONet(data, width=4), data).save("model.safetensors")
coords, modes, readings = data.coords, torch.as_tensor(data.inputs[:2]).float(), data.outputs[0].float()
