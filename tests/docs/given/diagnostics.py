import pyro_ops

data, test = small_operator(30, points=4), small_operator(5, points=4, seed=1)
posterior = pyro_ops.fit(pyro_ops.DeepONet(data, width=4, depth=2, latent=2), data)
posterior.save("model.safetensors")
pyro_ops.data.write("test.npz", test)
