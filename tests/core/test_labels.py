import pickle

from hypothesis import given, settings
from hypothesis import strategies as st

from skdeconv._core.labels import ABSENT, AMBIGUOUS, LabelIndex, match_labels

LABELS = st.lists(st.text("aAbB ", max_size=3), max_size=6)


@settings(derandomize=True, deadline=None, database=None)
@given(LABELS, LABELS)
def test_the_strictest_spelling_that_matches_decides(labels, known):
    for label, found in zip(labels, match_labels(labels, known), strict=True):
        spellings = str, str.strip, lambda text: text.strip().lower()
        alike = ({one for one in known if spell(one) == spell(label)} for spell in spellings)
        first = next(filter(None, alike), set())
        expected = known.index(*first) if len(first) == 1 else AMBIGUOUS if first else ABSENT
        assert found == expected


def test_numbers_tuples_and_encodings():
    index = pickle.loads(pickle.dumps(LabelIndex([2010, ("T", 4), "Neve\u0301", "7"])))
    assert index.find(["2010", 2010.0, ("T", 4), "nev\u00e9", 7, None]).tolist() == [
        0,
        0,
        1,
        2,
        3,
        ABSENT,
    ]
