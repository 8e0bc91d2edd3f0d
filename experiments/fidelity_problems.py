"""Solvers with a coarse and a fine level, for inputs in the unit cube.

`DESIGN` holds those on which the model was designed. `REVISED` were held out from that, but then led to the
linear hypothesis and to the odds against help. `UNSEEN` were first run when the model was finished. Xiong,
Qian and Wu (2013) collect Currin's function, Park's and the borehole.
"""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import spsolve


def within(unit, *ranges):
    low, high = np.array(ranges).T
    return low + (high - low) * unit


def borehole(unit, fine):
    ranges = (0.05, 0.15), (100, 5e4), (63070, 115600), (990, 1110), (63.1, 116), (700, 820), (1120, 1680)
    rw, r, tu, hu, tl, hl, length, kw = within(unit, *ranges, (9855, 12045))
    factor, offset, log = (2 * np.pi, 1, np.log(r / rw)) if fine else (5, 1.5, np.log(r / rw))
    return factor * tu * (hu - hl) / (log * (offset + 2 * length * tu / (log * rw**2 * kw) + tu / tl))


def currin(unit, fine):
    def exact(x, y):
        ratio = (2300 * x**3 + 1900 * x**2 + 2092 * x + 60) / (100 * x**3 + 500 * x**2 + 4 * x + 20)
        return (1 - np.exp(-1 / (2 * max(y, 1e-9)))) * ratio

    shifts = [(0, 0)] if fine else [(a, b) for a in (-0.05, 0.05) for b in (-0.05, 0.05)]
    return np.mean([exact(*(unit + shift)) for shift in shifts])


def park(unit, fine):
    a, b, c, d = unit + 1e-6
    exact = a / 2 * (np.sqrt(1 + (b + c**2) * d / a**2) - 1) + (a + 3 * d) * np.exp(1 + np.sin(c))
    return exact if fine else (1 + np.sin(a) / 10) * exact - 2 * a + b**2 + c**2 + 0.5


def plume(unit, fine):
    """A pulse that is carried, spreads and decays, by upwind differences."""
    speed, spreading, decay, width = within(unit, (0.2, 0.5), (5e-4, 4e-3), (0, 1), (0.05, 0.1))
    cells = 96 if fine else 24
    x = np.linspace(0, 1, cells + 1)
    back, ahead = np.eye(cells + 1, k=-1), np.eye(cells + 1, k=1)
    same = np.eye(cells + 1)
    rate = speed * cells * (back - same) + spreading * cells**2 * (back + ahead - 2 * same) - decay * same
    return x[:, None], linalg.expm(rate) @ np.exp(-(((x - 0.2) / width) ** 2))


def _conduction(cells, conductivity, source, cooling=0.0):
    """Five-point differences on the unit square, whose edges are held at zero."""
    line = np.linspace(0, 1, cells + 1)
    inner, middles = line[1:-1], (line[1:] + line[:-1]) / 2
    step, same = sparse.diags([1.0, -1.0], [0, -1], (cells, cells - 1)) * cells, sparse.eye(cells - 1)
    matrix = cooling * sparse.eye((cells - 1) ** 2)
    for gradient, places in (
        (sparse.kron(step, same), (middles, inner)),
        (sparse.kron(same, step), (inner, middles)),
    ):
        weights = conductivity(*np.meshgrid(*places, indexing="ij")).ravel()
        matrix = matrix + gradient.T @ sparse.diags(weights) @ gradient
    field = spsolve(matrix.tocsc(), source(*np.meshgrid(inner, inner, indexing="ij")).ravel())
    points = np.stack(np.meshgrid(line, line, indexing="ij"), -1).reshape(-1, 2)
    return points, np.pad(field.reshape(cells - 1, -1), 1).ravel()


def hot_spot(unit, fine):
    place, size, grading, cooling = within(unit, (0.35, 0.65), (0.12, 0.25), (-1.5, 1.5), (0, 40))
    return _conduction(
        20 if fine else 6,
        lambda x, y: np.exp(grading * (y - 0.5)),
        lambda x, y: np.exp(-((x - place) ** 2 + (y - 0.5) ** 2) / size**2) / size**2,
        cooling,
    )


def hot_spot_peak(unit, fine):
    return hot_spot(unit, fine)[1].max()


def wing_weight(unit, fine):
    """Forrester, Sóbester and Keane's (2008). The coarse level has another exponent, and no paint."""
    ranges = (150, 200), (220, 300), (6, 10), (-0.17, 0.17), (16, 45), (0.5, 1), (0.08, 0.18), (2.5, 6)
    area, fuel, aspect, sweep, q, taper, chord, load, gross, paint = within(
        unit, *ranges, (1700, 2500), (0.025, 0.08)
    )
    rest = fuel**0.0035 * (aspect / np.cos(sweep) ** 2) ** 0.6 * q**0.006 * taper**0.04
    rest *= 0.036 * (100 * chord / np.cos(sweep)) ** -0.3 * (load * gross) ** 0.49
    return area**0.758 * rest + area * paint if fine else area**0.8 * rest + paint


def branin(unit, fine):
    """With the levels of Kandasamy and others (2017), at their lowest."""
    (x, y), off = within(unit, (-5, 10), (0, 15)), float(not fine)
    b, c, t = 5.1 / (4 * np.pi**2) - 0.01 * off, 5 / np.pi - 0.1 * off, 1 / (8 * np.pi) + 0.05 * off
    return (y - b * x**2 + c * x - 6) ** 2 + 10 * (1 - t) * np.cos(x) + 10


def hartmann(unit, fine):
    """In three dimensions, with the lowest level of Kandasamy and others (2016)."""
    rates = np.array([[3, 10, 30], [0.1, 10, 35]] * 2)
    centres = np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]) / 1e4
    heights = np.array([1, 1.2, 3, 3.2]) + 2 * (not fine) * np.array([0.01, -0.01, -0.1, 0.1])
    return heights @ np.exp(-(rates * (unit - centres) ** 2).sum(1))


def oscillator(unit, fine):
    """Duffing's, released under a load, by semi-implicit Euler steps."""
    stiffness, damping, hardening, load = within(unit, (0.8, 1.6), (0.1, 0.5), (0, 0.6), (0.5, 1.2))
    steps, path, speed = 480 if fine else 20, [0.0], 0.0
    for _ in range(steps):
        speed += 8 / steps * (load - damping * speed - stiffness * path[-1] - hardening * path[-1] ** 3)
        path.append(path[-1] + 8 / steps * speed)
    kept = slice(None, None, 8 if fine else 1)
    return np.linspace(0, 8, steps + 1)[kept, None], np.array(path)[kept]


def oscillator_end(unit, fine):
    return oscillator(unit, fine)[1][-1]


def burgers(unit, fine):
    """A wave that steepens, by Rusanov's flux."""
    height, drift, viscosity, second = within(unit, (0.4, 0.8), (0, 0.3), (0.01, 0.03), (-0.2, 0.2))
    cells, steps = (80, 160) if fine else (20, 20)
    x = np.arange(cells) / cells
    u = drift + height * np.sin(2 * np.pi * x) + second * np.cos(4 * np.pi * x)
    for _ in range(steps):
        ahead = np.roll(u, -1)
        flux = (u**2 + ahead**2) / 4 - (np.maximum(abs(u), abs(ahead)) / 2 + viscosity * cells) * (ahead - u)
        u = u - 0.25 / steps * cells * (flux - np.roll(flux, 1))
    return np.append(x, 1)[:, None], np.append(u, u[0])


def rod_frequency(unit, fine):
    """The second of a tapered rod with a bulge and a mass at its tip, by 4 or 64 linear elements."""
    taper, bulge, place, tip, modulus = within(unit, (0, 0.7), (0, 1), (0.3, 0.7), (0, 0.5), (0.7, 1.3))
    cells = 64 if fine else 4
    x = (np.arange(cells) + 0.5) / cells
    area = np.diag(1 - taper * x + bulge * np.exp(-(((x - place) / 0.25) ** 2)))
    step, mean = np.eye(cells) - np.eye(cells, k=-1), (np.eye(cells) + np.eye(cells, k=-1)) / 2
    mass = (mean.T @ area @ mean + step.T @ area @ step / 12) / cells
    mass[-1, -1] += tip
    return np.sqrt(linalg.eigvalsh(modulus * cells * step.T @ area @ step, mass)[1])


def inclusion(unit, fine):
    """Even heating of a plate with a soft-edged inclusion."""
    contrast, radius, place, tilt = within(unit, (-2, 2), (0.15, 0.3), (0.4, 0.6), (-1, 1))
    return _conduction(
        20 if fine else 7,
        lambda x, y: np.exp(contrast / (1 + np.exp((np.hypot(x - place, y - 0.5) - radius) / 0.04))),
        lambda x, y: 10 * (1 + tilt * (y - 0.5)),
    )


def piston(unit, fine):
    """The usual test function of a cycle's time. The coarse level has no weight, and one temperature."""
    ranges = (30, 60), (0.005, 0.02), (0.002, 0.01), (1e3, 5e3), (9e4, 11e4), (290, 296), (340, 360)
    mass, area, first, spring, pressure, outside, inside = within(unit, *ranges)
    gas = pressure * first * (outside / inside if fine else 0.84)
    force = pressure * area + 19.62 * mass * fine - spring * first / area
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * gas) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * gas / volume**2))


def camel(unit, fine):
    """The six-hump function. The coarse level is stretched, and has another cross term."""
    x, y = within(unit, (-2, 2), (-1, 1)) * (1 if fine else 0.9)
    return (4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y * (1 if fine else 1.5) + 4 * (y**2 - 1) * y**2


def pipe(unit, fine):
    """The drop in pressure along a metre, by Haaland's friction factor or by Blasius's for a smooth wall."""
    ranges = (1, 3), (0.03, 0.08), (0, 1e-4), (800, 1100), (5e-4, 3e-3)
    speed, bore, roughness, density, viscosity = within(unit, *ranges)
    reynolds = density * speed * bore / viscosity
    rough = (1.8 * np.log10((roughness / bore / 3.7) ** 1.11 + 6.9 / reynolds)) ** -2
    return (rough if fine else 0.316 * reynolds**-0.25) * density * speed**2 / (2 * bore)


def throw(unit, fine):
    """How far a ball flies against drag and a wind, by Euler steps of 0.5 s or 0.01 s."""
    speed, angle, drag, wind = within(unit, (20, 40), (0.4, 1.1), (0.002, 0.02), (-8, 8))
    place, velocity, step = 0j, speed * np.exp(1j * angle), 0.01 if fine else 0.5
    while (place + step * velocity).imag >= 0:
        place += step * velocity
        velocity -= step * (9.81j + drag * abs(velocity - wind) * (velocity - wind))
    return place.real - velocity.real * place.imag / velocity.imag


def column(unit, fine):
    """The buckling load of a pinned column with a taper and a waist, by differences on 5 or 64 cells."""
    taper, depth, place, width = within(unit, (0, 0.5), (0, 0.6), (0.3, 0.7), (0.1, 0.25))
    cells = 64 if fine else 5
    x = np.arange(1, cells) / cells
    rigidity = (1 - taper * x) ** 3 * (1 - depth * np.exp(-(((x - place) / width) ** 2)))
    bending = cells**2 * (2 * np.eye(cells - 1) - np.eye(cells - 1, k=1) - np.eye(cells - 1, k=-1))
    return linalg.eigvalsh(bending, np.diag(1 / rigidity))[0]


def misleading(solver):
    """Its fine level is the solver's at other inputs, as if a table's columns had been mixed up."""
    return lambda unit, fine: solver(1 - np.roll(unit, 1) if fine else unit, fine)


# Each solver, and how many inputs it has.
DESIGN = {
    "borehole": (borehole, 8),
    "Currin": (currin, 2),
    "Park": (park, 4),
    "hot spot's peak": (hot_spot_peak, 4),
    "plume (field)": (plume, 4),
    "hot spot (field)": (hot_spot, 4),
}
REVISED = {
    "wing weight": (wing_weight, 10),
    "Branin": (branin, 2),
    "Hartmann": (hartmann, 3),
    "oscillator's end": (oscillator_end, 4),
    "rod's frequency": (rod_frequency, 5),
}
UNSEEN = {
    "piston": (piston, 7),
    "camel": (camel, 2),
    "pipe": (pipe, 5),
    "throw": (throw, 4),
    "column": (column, 4),
    "oscillator (field)": (oscillator, 4),
    "Burgers (field)": (burgers, 4),
    "inclusion (field)": (inclusion, 4),
}
