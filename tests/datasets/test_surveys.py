import numpy as np
import pandas as pd
import pytest

from skdeconv.datasets import make_survey


def test_a_large_survey_has_the_trend_noise_and_gaps_that_were_asked_for():
    survey = make_survey(5000, 10, slope=-0.04, dispersion=4, missing=0.25, random_state=0)
    slope = np.polyfit(survey.times, np.log(survey.complete.sum(axis=0)), 1)[0]
    variance = survey.expected + survey.expected**2 / 4
    assert slope == pytest.approx(-0.04, abs=0.005)
    assert np.mean((survey.complete - survey.expected) ** 2 / variance) == pytest.approx(
        1, abs=0.03
    )
    assert np.isnan(survey.data).mean() == pytest.approx(0.25, abs=0.01)


def test_records_pivot_to_the_table_and_small_sites_join_late():
    survey = make_survey(missing=0, late_starts=True, as_frame=True, random_state=0)
    pivoted = survey.records.pivot(index="site", columns="year", values="count")
    pd.testing.assert_frame_equal(pivoted, survey.data, check_names=False)
    assert survey.data.count(axis=1).corr(survey.expected.mean(axis=1), "spearman") > 0.9


def test_seasons_and_effort_leave_the_populations_trend_as_it_was():
    survey = make_survey(
        500,
        8,
        n_seasons=5,
        slope=-0.04,
        drift=0,
        effort_spread=0.3,
        effort_slope=0.1,
        random_state=0,
    )
    density = (survey.expected / survey.effort).sum(axis=0).reshape(8, 5)
    assert np.diff(np.log(density.sum(axis=1))) == pytest.approx(-0.04)
    assert density.mean(axis=0).argmax() == 2
    assert np.log(survey.effort).std(axis=0).mean() == pytest.approx(0.3, abs=0.01)
    assert np.polyfit(survey.times, np.log(survey.effort).mean(axis=0), 1)[0] == pytest.approx(
        0.1, abs=0.01
    )
    pivoted = pd.DataFrame(survey.records).pivot(
        index="site", columns=["year", "season"], values="count"
    )
    np.testing.assert_array_equal(pivoted.sort_index(axis=1), survey.data)
