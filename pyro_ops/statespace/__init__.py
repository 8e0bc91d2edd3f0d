"""The numerics of a state-space model, in standard units, with time on the first axis.

They are in NumPy and double precision. A recurrence is a long chain of tiny products, where the cost of each
call decides the speed, and an integrator's small steps would be lost in single precision.
"""
