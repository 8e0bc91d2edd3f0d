import pytest
import torch

from pyro_ops import InputError
from pyro_ops.decisions.costs import Offer, best_value, checked_costs


def offers(cost, runs=1, new=True):
    """One design several times over. A cheap run would remove 0.36 of the best level's variance."""
    return [
        Offer(
            price,
            torch.tensor(direction).expand(runs, 1, 2),
            torch.zeros(runs, 1),
            torch.full((runs,), is_new),
        )
        for price, direction, is_new in [(1.0, [0.6, 0.8], True), (cost, [1.0, 0.0], new)]
    ]


def test_a_cheap_run_is_taken_if_its_share_of_the_variance_exceeds_its_share_of_the_cost():
    assert best_value(offers(0.35)) == [1]
    assert best_value(offers(0.37)) == [0]


def test_what_a_cheap_run_has_taught_is_not_bought_again():
    assert best_value(offers(0.1, runs=2)) == [1, 0]
    assert best_value(offers(0.1, new=False)) == [0]


def test_levels_that_are_numbers_have_one_spelling():
    assert checked_costs({1: 2, "2.0": 9}, ["1", "2"]) == {"1": 2, "2": 9}


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ({"coarse": 1, "finest": 3}, "the levels are coarse, fine"),
        ({"coarse": 0, "fine": 3}, "above 0"),
        ({"coarse": 1}, "give the cost of fine"),
        ([1, 2], "must map"),
    ],
)
def test_bad_costs_are_refused(costs, message):
    with pytest.raises(InputError, match=message):
        checked_costs(costs, ["coarse", "fine"])
