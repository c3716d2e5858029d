import numpy as np
import pytest

from stwarp._registration.ordering import Votes, agreed_levels

TOLERANCE = 0.05
Z = np.arange(9.0)


def sure_of(levels):
    return [Votes(z, np.array([level]), np.array([50.0]), True) for z, level in zip(Z, levels, strict=True)]


@pytest.mark.parametrize("step", [0.08, -0.08])
def test_a_section_that_is_sure_of_a_wrong_level_moves_no_other(step):
    levels = step * Z
    voted = np.where(Z == 2, levels[7], levels)
    np.testing.assert_allclose(agreed_levels(sure_of(voted), Z, TOLERANCE), levels, atol=0.002)


def test_levels_follow_a_gap_that_ranks_do_not_show():
    levels = 0.02 * Z + 0.4 * (Z > 4)
    np.testing.assert_allclose(agreed_levels(sure_of(levels), Z, TOLERANCE), levels, atol=0.02)


def test_sections_at_one_z_share_a_level():
    votes = [Votes(3.0, np.array([0.2, 0.6]), np.array([strength, 20.0]), True) for strength in (40.0, 60.0)]
    np.testing.assert_allclose(agreed_levels(votes, np.array([3.0, 3.0]), TOLERANCE), 0.2)
