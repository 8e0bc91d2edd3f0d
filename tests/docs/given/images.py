import numpy as np

images, labels = np.random.default_rng(0).random((20, 8, 8)), np.arange(20) % 2
new_images = images[:2]
np.savez("mnist.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
