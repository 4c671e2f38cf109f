from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wsi_cohort import c_index, kaplan_meier

patients = st.lists(
    st.tuples(st.integers(0, 4), st.booleans(), st.integers(0, 3), st.integers(1, 2)),
    min_size=1,
    max_size=25,
)


@given(patients)
def test_c_index_matches_counting_pairs_within_folds(rows):
    credits = [
        (1 + (score > other) - (score < other)) / 2
        for (time, event, score, fold), (later, later_event, other, other_fold) in permutations(
            rows, 2
        )
        if fold == other_fold and event and (time < later or (time == later and not later_event))
    ]
    expected = pytest.approx(sum(credits) / len(credits)) if credits else None
    assert c_index(*zip(*rows, strict=True)) == expected


def test_the_sign_is_never_flipped():
    scores = ([3, 2, 1], [1, 2, 3], [5, 5, 5])
    assert [c_index([1, 2, 3], [1, 1, 1], score) for score in scores] == [1, 0, 0.5]


def test_kaplan_meier_by_hand():
    curve = kaplan_meier([1, 2, 3, 4], [1, 0, 1, 0])
    assert curve["survival"].tolist() == pytest.approx([1, 0.75, 0.75, 0.375, 0.375])
