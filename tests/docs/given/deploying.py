import numpy as np

import pyro_ops

data = small_operator(30)
pyro_ops.fit(pyro_ops.DeepONet(data, width=4, depth=2, noise="learned"), data).save("model.safetensors")
inputs, coords = data.inputs[:8].numpy(), data.coords.numpy()
np.savez("new.npz", inputs=inputs)
