"""How often the verdict is right, on real pairings: `STWARP_DATA=... python benchmarks/verdict.py [SEED]`."""

import sys
from itertools import combinations, pairwise, product

import anndata as ad
import numpy as np
import pandas as pd

import real_tissue as real
import stwarp as st


def turned(xy, rng):
    angle = rng.uniform(0, 2 * np.pi)
    return xy @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]


def bent(xy, rng):
    """By about 3% of their width."""
    phases = xy @ rng.normal(size=(2, 6)) / xy.std(axis=0).mean() + rng.uniform(0, 7, 6)
    waves = np.sin(phases) @ rng.normal(size=(6, 2))
    return turned(xy + 0.07 * xy.std(axis=0).mean() * waves / waves.std(), rng)


def field(xy, share, rng):
    """Which cells lie in a square that holds this share of them."""
    distance = abs(xy - (0.7 * rng.choice(xy) + 0.3 * xy.mean(axis=0))).max(axis=1)
    return distance <= np.quantile(distance, share)


def halves(section, rng, share=1.0):
    """A field of half of the cells, bent; the other half; and where the first belong."""
    xy = section.obsm["spatial"] if isinstance(section, ad.AnnData) else section
    moved, is_moved = bent(xy, rng), rng.random(len(xy)) < 0.5
    rows = is_moved & field(moved, share, rng)
    source = (
        moved[rows] if section is xy else ad.AnnData(section.X[rows], var=section.var, obsm={"spatial": moved[rows]})
    )
    return source, section[~is_moved], xy[rows]


def thinned(xy, rng):
    return rng.permutation(xy)[:3000]


def with_other_genes(section, reference, rng):
    """The section's genes get the names of some of the reference's."""
    section = section.copy()
    section.var_names = rng.permutation(reference.var_names)[: section.n_vars]
    return section, reference


def cut_away(section, rng):
    """A field of one side of a section, and the other side."""
    across = turned(section.obsm["spatial"], rng)[:, 0]
    side = section[across < np.median(across)]
    return side[field(side.obsm["spatial"], 0.2, rng)], section[across >= np.median(across)]


def shuffled(xy, rng):
    return np.c_[xy[:, 0], rng.permutation(xy[:, 1])]


def some(pairs, count, rng):
    pairs = list(pairs)
    return [pairs[index] for index in rng.choice(len(pairs), count, replace=False)]


def pairings(rng):
    """(whether it is right, its kind, the section, its reference), and the section's true positions if known."""
    levels, hearts, tumours, stains, cortex = (
        real.merfish_levels(),
        real.hearts(),
        real.tumours(),
        real.stains(),
        real.cortex(),
    )
    brains = [turned(xy, rng) for xy in levels.values()]
    replicates = [real.points(f"merfish_replicates/S2R{number}_cells.parquet") for number in (2, 3)]
    nissl = [real.nissl(number) for number in range(100, 600, 100)]
    organs = [[*brains, *nissl], hearts, tumours, stains, cortex]
    others = [some(product(a, b), 5, rng) for a, b in combinations(organs, 2)]
    far = [(a, b) for (z, a), (w, b) in combinations(zip(levels, brains, strict=True), 2) if abs(z - w) >= 2400]
    far_slides = [(a, b) for a, b in combinations(range(60, 620), 2) if b - a >= 120]
    not_brain = [*hearts, *tumours, *stains, *cortex[::3]]
    by_genes, dense = real.xenium_brain(), [*brains[3:-2:2], *replicates, *tumours]
    zoned = real.labelled()
    unlike = [*product(brains[3:-2], (*hearts, *tumours)), *far]
    kinds = {
        (True, "halves of one section"): [halves(xy, rng) for xy in (*levels.values(), *hearts, *tumours)],
        (True, "halves of 1,500 cells"): [halves(thinned(xy, rng), rng) for xy in (*dense, *hearts)],
        (True, "a quarter of a section"): [halves(xy, rng, 0.25) for xy in dense],
        (True, "an eighth of a section"): [halves(xy, rng, 0.125) for xy in dense],
        (True, "2 to 12% of a section, by genes"): [halves(by_genes, rng, s) for s in np.geomspace(0.02, 0.12, 12)],
        (True, "serial sections and replicates"): [
            *(hearts[:2], hearts[2:], tumours, replicates),
            *pairwise(real.hypothalamus()),
            *pairwise(cortex[:4]),
            *pairwise(cortex[4:]),
            *combinations(stains, 2),
        ],
        (True, "Nissl sections 100 µm apart"): [(real.nissl(n), real.nissl(n + 5)) for n in rng.integers(60, 620, 25)],
        (True, "a brain section in the atlas"): [(section, real.atlas()) for section in (*brains[1::2], *nissl)],
        (False, "other organs"): [pair for group in others for pair in group],
        (False, "shuffled cells"): [(shuffled(xy, rng), xy) for xy in (*brains[::3], *hearts, *tumours)],
        (False, "noise"): [(rng.uniform(0, 6000, (30_000, 2)), other) for other in (*brains[::5], *not_brain[::2])],
        (False, "levels 2.4 mm or more apart"): [
            *some(far, 30, rng),
            *((real.nissl(a), real.nissl(b)) for a, b in some(far_slides, 20, rng)),
        ],
        (False, "unlike sections of 3,000 cells"): [
            (thinned(a, rng), thinned(b, rng)) for a, b in some(unlike, 30, rng)
        ],
        (False, "a quarter of an unlike section"): [(a[field(a, 0.25, rng)], b) for a, b in some(unlike, 30, rng)],
        (False, "other genes under the same names"): [
            with_other_genes(s, by_genes, rng) for s in real.hypothalamus() * 2
        ],
        (False, "a field of tissue that was cut away, by genes"): [cut_away(by_genes, rng) for _ in range(8)],
        (True, "serial sections, by labels"): [
            two
            for part in (zoned[0][8:], zoned[1][:2], zoned[1][2:], zoned[2][:4], zoned[2][4:])
            for two in list(pairwise(part))[:8]
        ],
        (False, "other organs, by labels"): [
            two for a, b in combinations(zoned, 2) for two in some(product(a, b), 7, rng)
        ],
        (False, "another organ in the atlas"): [(section, real.atlas()) for section in not_brain],
    }
    return [(*kind, *pair) for kind, pairs in kinds.items() for pair in pairs]


def outcome(section, reference, truth=None):
    """Whether it is accepted, and whether it then lies more than a fifth of its width from the truth."""
    features = "label" if "label" in getattr(section, "obs", ()) else "auto"
    try:
        fit = (
            st.register_atlas([section], reference)
            if isinstance(reference, st.Atlas)
            else st.register(section, reference, features=features)
        )
    except st.AlignmentError:
        return False, False
    if truth is None:
        return True, False
    found = fit.apply(section.obsm["spatial"] if isinstance(section, ad.AnnData) else section)
    return True, np.median(np.linalg.norm(found - truth, axis=1)) > 0.2 * np.ptp(truth, axis=0).mean()


def among_a_brain(rng):
    """A row for each section of a brain in the atlas, once six have been replaced by junk of their own size."""
    levels = real.merfish_levels()
    sections = [turned(xy, rng) for xy in levels.values()]
    replaced = rng.choice(len(sections), 6, replace=False)
    noise = [rng.random((60_000, 2)), shuffled(sections[replaced[1]], rng)]
    organs = [xy for organ in (real.hearts(), real.tumours()) for xy in some(organ, 2, rng)]
    for index, junk in zip(replaced, [*noise, *organs], strict=True):
        sections[index] = turned(junk, rng) * np.sqrt(sections[index].var(axis=0).sum() / junk.var(axis=0).sum())
    fits = st.register_atlas(sections, real.atlas(), z=list(levels), um_per_unit=1)
    return [
        (index not in replaced, "among a brain's sections", 1, not fit.quality.refused, False)
        for index, fit in enumerate(fits)
    ]


if __name__ == "__main__":
    rng = np.random.default_rng(int(sys.argv[1]) if sys.argv[1:] else 0)
    rows = [(*case[:2], 1, *outcome(*case[2:])) for case in pairings(rng)]
    rows += [row for _ in range(6) for row in among_a_brain(rng)]
    table = pd.DataFrame(rows, columns=["right", "kind", "pairings", "accepted", "misplaced"])
    print(table.groupby(["right", "kind"], sort=False).sum().to_string())
