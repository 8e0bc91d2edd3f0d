import pytest

import pyro_ops
from pyro_ops.fitting import spread


@pytest.mark.parametrize(("points", "most"), [(10, 100), (60, 300)])
def test_the_branch_is_widened_no_further_than_its_points_allow(points, most, monkeypatch):
    data = pyro_ops.problems.PROBLEMS["antiderivative"].sample("train", 400, points)
    train, model = data[:380], pyro_ops.DeepONet(data, width=4, depth=2, noise="learned")
    start = pyro_ops.fit(model, train, steps=20, guide="mean-field", validation=0, progress=False)
    model, guide = pyro_ops.guides.gauss_newton(start.model, start.guide, train)
    before, reach = guide.curvature.clone(), model.input_reach()
    monkeypatch.setattr(spread, "smooth_share", lambda *_: 1.0)
    monkeypatch.setattr(spread, "_OWNED", 1 - 1e-9)
    spread.set_spread(pyro_ops.Posterior.from_guide(model, guide, train), guide, data[380:], 1.0, 1.0)
    change = before / guide.curvature
    assert float(change[reach == 1].median() / change[reach == 0].median()) == pytest.approx(most, rel=1e-4)
