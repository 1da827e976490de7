"""A few of the random links that benchmarks/survey.py draws. The canceller must have no cliffs."""

import numpy as np
import pytest
from fdsic_core.link import Link, simulate
from random_links import GROUPS, LENGTH, draw, score

SEED = 0


@pytest.mark.parametrize(
    ("group", "count", "median_db", "worst_db"),
    [("alone", 6, 0.3, 3), ("remote", 4, 0.6, 4), ("2x2", 2, 2, 4)],
)
def test_ordinary_links_end_near_the_noise(group, count, median_db, worst_db):
    rises = []
    for number in range(count):
        case = draw(group, SEED, number)
        result = score(case.simulate(), case.link.rate_hz)
        again = f"benchmarks/survey.py {group} --seed {SEED} --link {number}: {case}"
        assert result.rise_db < worst_db, again
        assert not result.faults, again
        rises.append(result.rise_db)
    assert np.median(rises) < median_db, rises


@pytest.mark.parametrize(("seed", "number", "most_db"), [(12, 71, 1.1), (13, 8, 1.4)])
def test_an_error_in_one_band_is_not_taken_for_noise(seed, number, most_db):
    case = draw("alone", seed, number)
    assert score(case.simulate(), case.link.rate_hz).rise_db < most_db


def test_dc_is_kept_through_a_loud_stations_first_pause_of_a_whole_frame():
    case = draw("loud-remote", 14, 74)
    assert score(case.simulate(), case.link.rate_hz).rise_db < 0.6


@pytest.mark.parametrize("bandwidth", [0.45, 0.55, 0.6, 0.7, 0.75])
def test_the_room_is_cancelled_at_any_bandwidth(bandwidth):
    """Release 0.2.1 diverged at these, though not at the default of 0.65."""
    link = Link(scene="room", bandwidth=bandwidth)
    assert score(simulate(link, LENGTH), link.rate_hz).rise_db < 0.7


@pytest.mark.parametrize("group", GROUPS)
def test_a_link_depends_only_on_its_seed_and_number(group):
    links = [draw(group, seed, number).link for seed in range(2) for number in range(50)]
    assert len(set(links)) == len(links)
    assert draw(group, 1, 49).link == links[-1]
