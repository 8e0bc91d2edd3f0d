import numpy as np

x = np.linspace(-1, 1, 20)[:, None]
y, new_x = np.sin(3 * x[:, 0]), x[:2]
np.savez("curve.npz", inputs=x, outputs=y)
