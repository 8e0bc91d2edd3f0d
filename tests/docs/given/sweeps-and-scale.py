import pyro_ops

data = small_operator(30)
pyro_ops.data.write("train.npz", data)
pyro_ops.data.write("test.npz", data[:3])
