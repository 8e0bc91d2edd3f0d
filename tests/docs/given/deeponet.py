import pyro_ops

data = pyro_ops.problems.PROBLEMS["antiderivative"].sample()
