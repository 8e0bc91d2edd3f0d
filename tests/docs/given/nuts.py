import pyro_ops

data = small_operator(12, points=4, noise=0.05)
pyro_ops.data.write("small.npz", data)
