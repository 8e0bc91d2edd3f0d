import pyro_ops

pyro_ops.data.write("small.npz", small_operator(12, points=4, noise=0.05))
