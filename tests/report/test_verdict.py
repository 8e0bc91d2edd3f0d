import numpy as np
import pytest

from pyro_ops.cli.evaluate import table
from pyro_ops.metrics import classification_scores
from pyro_ops.plots.assessment import Assessment
from pyro_ops.report import verdict
from pyro_ops.report.page import number


def grades(findings):
    return {finding.claim: finding.grade for finding in findings}


def regression(covered, error=0.01, band=0.95):
    covered = np.array(covered, dtype=float)
    assessment = Assessment(np.full(len(covered), error), np.full_like(covered, 100), covered, {})
    names = ("u", "v")[: covered.shape[1]]
    return verdict.ranked(verdict.regression(assessment, {"level": 0.95, "band_coverage": band}, names))


def test_a_good_model_passes():
    assert regression([[94], [96]] * 50)[0] == "This model passes every check on these inputs"


def test_under_coverage_fails_unless_one_function_explains_it():
    headline, findings = regression([[88], [92]] * 50)
    assert headline.startswith("Do not rely") and "holds 90%" in findings[0].evidence
    assert regression([[100]] * 19 + [[0]] * 2)[1][0].claim == "The intervals may be too narrow."


def test_one_bad_channel_is_not_averaged_away():
    worst = regression([[100, 89], [100, 91]] * 50)[1][0]
    assert worst.grade == "fail" and worst.evidence.endswith("of v.")


def test_wide_intervals_do_not_excuse_useless_predictions_nor_narrow_bands():
    assert regression([[96]] * 100, error=1.0)[1][0].grade == "fail"
    assert grades(regression([[96]] * 100, band=0.7)[1])["The whole-function bands are too narrow."] == "fail"
    assert regression([[96]] * 5)[1][0].claim == "There is too little data to judge by."


@pytest.mark.parametrize(("ridge", "grade"), [(1e-9, "caution"), (1.05e-3, "caution"), (1e-2, "pass")])
def test_ridge_regression_doing_as_well_is_reported(ridge, grade):
    summary = {"guide": "mean-field", "ridge_nmse": ridge, "validation": {"nmse": 1e-3}}
    assert [finding.grade for finding in verdict.fitting(summary)] == [grade]


@pytest.mark.parametrize(("confidence", "grade"), [(0.8, "pass"), (0.99, "fail"), (0.6, "caution")])
def test_a_classifier_that_is_right_four_times_in_five(confidence, grade):
    labels = np.arange(1000) % 2
    guesses = np.where(np.arange(1000) < 800, labels, 1 - labels)
    probs = np.where(np.eye(2)[guesses], confidence, 1 - confidence)
    findings = verdict.classification(probs, labels, classification_scores(probs, labels))
    assert [finding.grade for finding in findings] == ["pass", grade]


@pytest.mark.parametrize(
    ("statistics", "grade"),
    [
        ((4, 1.01, 400, 0), "pass"),
        ((4, 1.2, 400, 0), "fail"),
        ((4, 1.01, 40, 0), "fail"),
        ((4, 1.01, 400, 0.05), "fail"),
        ((1, np.nan, 400, 0), "caution"),
    ],
)
def test_chains(statistics, grade):
    assert verdict.chains(*statistics, "every prediction").grade == grade


@pytest.mark.parametrize(
    ("value", "shown"),
    [(1 - 7.2e-9, "0.9999999928"), (0.99961, "0.99961"), (0.95312, "0.953"), (1.0, "1"), (-3.14159, "-3.14")],
)
def test_a_score_just_below_one_is_not_rounded_up_to_it(value, shown):
    assert number(value) == shown


def test_nor_is_it_in_the_commands_table_or_as_a_percentage():
    assert table({"r2": 1 - 7.2e-11}).split() == ["r2", "0.999999999928"]
    assert verdict.percent(0.99961) == "99.961%"
