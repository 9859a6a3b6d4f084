import pytest

from skdeconv.datasets import make_survey


@pytest.fixture
def survey():
    """30 named sites by the years 2010 to 2015."""
    return make_survey(30, 6, as_frame=True, random_state=0).data
