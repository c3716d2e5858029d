import numpy as np
import pandas as pd
import pytest

import stwarp as st
from tissue import MIDLINE, error, rotation


def marks(sections, count=12):
    return sections.xy[:count], sections.truth[:count]


def test_landmarks_alone(plain):
    noise = np.random.default_rng(0).uniform(0, 6000, (5000, 2))
    transform = st.register(
        plain.xy, noise, landmarks=marks(plain, 60), features="landmarks", settings=st.Settings(sigma_p=5)
    )
    assert plain.error(transform) < 15
    assert transform.quality.features == "landmarks"


def test_landmarks_settle_which_side_is_which(plain):
    source, target = marks(plain, 4)
    transform = st.register(plain.xy, plain.target, landmarks=(source, target * [-1, 1] + [2 * MIDLINE, 0]))
    assert transform.quality.mirrored
    assert error(transform.apply(plain.xy), plain.truth * [-1, 1] + [2 * MIDLINE, 0]) < 70


@pytest.mark.parametrize("smaller", ["source", "target"])
def test_sigma_p_sets_the_pull_and_init_has_none(plain, smaller):
    left = np.flatnonzero(plain.truth[:, 0] < 3600)
    source, target = plain.xy[left[:8]], plain.truth[left[:8]] + np.eye(8)[:, :1] * [200, 0]
    half = plain.target_xy[plain.target_xy[:, 0] < 3600]
    sides = (plain.xy[left], plain.target_xy) if smaller == "source" else (plain.xy, half)

    def miss(**options):
        return np.linalg.norm(st.register(*sides, **options).apply(source[0]) - target[0])

    assert miss(landmarks=(source, target), settings=st.Settings(sigma_p=3)) < 20
    assert miss(landmarks=(source, target), settings=st.Settings(sigma_p=2000)) > 60
    assert miss(init=(source, target)) > 60


def test_named_tables_are_matched_by_name(plain):
    source, target = (pd.DataFrame(xy, columns=["X", "Y"]).assign(Name=list("abcdefghijkl")) for xy in marks(plain))
    by_name = st.register(plain.xy, plain.target, landmarks=(source, target[::-1].set_index("Name")))
    in_order = st.register(plain.xy, plain.target, landmarks=marks(plain))
    assert error(by_name.apply(plain.xy), in_order.apply(plain.xy)) < 0.1


def test_curves_with_unequal_points_drawn_either_way(plain):
    def arcs(count):
        t = np.linspace(0, 1, count) ** (1 + count / 20)
        return {
            "top": np.c_[1500 + 3500 * t, 1500 - 2000 * t * (1 - t)],
            "side": np.c_[1200 + 900 * t**2, 2000 + 1800 * t],
        }

    turn = rotation(70)
    source = {name: curve @ turn for name, curve in arcs(15).items()} | {"dot": np.array([4500, 3500]) @ turn}
    target = arcs(40) | {"dot": [4500, 3500]}
    target["side"] = target["side"][::-1]
    transform = st.register(plain.truth @ turn, plain.target, landmarks=(source, target), features="landmarks")
    assert error(transform.apply(plain.truth @ turn), plain.truth) < 15


@pytest.mark.parametrize("kind", ["matrix", "angle", "transform"])
def test_init(fitted, kind):
    sections, earlier = fitted
    matrix = np.linalg.lstsq(np.c_[sections.xy, np.ones(len(sections.xy))], sections.truth + 100, rcond=None)[0].T
    init = {"matrix": matrix, "angle": np.degrees(np.arctan2(matrix[1, 0], matrix[0, 0])), "transform": earlier}[kind]
    assert sections.error(st.register(sections.xy, sections.target, init=init)) < 70


def test_a_user_who_gives_the_pose_is_not_refused(plain):
    noise = np.random.default_rng(0).uniform(0, 5000, (20_000, 2))
    assert (st.register(plain.xy, noise, init=30).jacobian(plain.xy) > 0).all()


def test_landmarks_act_in_the_atlas(plain, atlas):
    truth = plain.source.obsm["truth"]
    (pulled,) = st.register_atlas([plain.xy], atlas, landmarks=(plain.xy[:5], truth[:5]))
    assert error(pulled.apply(plain.xy), truth) < 70
    shifted = pd.DataFrame(truth[:40] + np.array([900, 0, 0]), columns=["AP", "DV", "ML"])
    (alone,) = st.register_atlas([plain.xy], atlas, landmarks=(plain.xy[:40], shifted), features="landmarks")
    assert alone.quality.level == pytest.approx(3700, abs=20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"landmarks": (np.eye(2), np.eye(2))}, "At least 3"),
        ({"landmarks": ([[0, 0], [1, 1], [2, 2.001]], np.eye(3)[:, :2])}, "source landmarks lie on one line"),
        ({"landmarks": (np.eye(4)[:, :2], np.eye(3)[:, :2])}, "4 source and 3 target"),
        ({"landmarks": ({"a": [0, 0]}, {"b": [0, 0]})}, r"\['a', 'b'\] have no partner"),
        ({"landmarks": ({"a": [0, np.nan]}, {"a": [0, 0]})}, "'a' must be 2 finite"),
        ({"landmarks": ({"a": np.eye(2)}, {"a": [0, 0]})}, "a point on one side and a curve"),
        ({"features": "landmarks"}, "needs `landmarks`"),
        ({"init": np.zeros((3, 3))}, "invertible"),
        ({"init": np.eye(2)}, "must be an angle"),
    ],
)
def test_bad_guidance_is_named(plain, options, message):
    with pytest.raises(ValueError, match=message):
        st.register(plain.xy, plain.target, **options)
