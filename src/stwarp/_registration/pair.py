"""One section onto another."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from stwarp._core.features import Level, Look, level
from stwarp._core.match import Agreement, Match
from stwarp._core.prior import Prior
from stwarp._core.warp import Warp
from stwarp._registration import guidance, verdict
from stwarp._registration.contest import EVEN, Candidate, Round, contest, enter, leader, play, shortlist, standings
from stwarp._registration.diagnosis import with_distortion
from stwarp._registration.finishing import finishing_flows
from stwarp._registration.options import Options, Pairs
from stwarp._registration.refine import Refined, ladder, refine, steps_of
from stwarp._registration.search import Sweep, best_poses, search
from stwarp._registration.section import Section
from stwarp._values.quality import Quality
from stwarp._values.steps import Flow, Linear
from stwarp._values.transform import Transform

_SEARCH_PIXELS = 28
_ANGLES = 48
_PLAIN_LEAD = 2.5
_SHRINKAGE = 0.05  # between sections whose units are known
_ENTRANTS = 10
_ROUNDS = (Round(pixels=24, modes=24, steps=6, keep=4), Round(pixels=44, modes=48, steps=6, keep=4))
_TIEBREAK = Round(pixels=66, modes=48, steps=4, keep=5, look=Look(evenness=0.1), caution=0.7, bonus=0.3, broad=1.6)
_COARSEST, _FINEST = 32, 130
_DENOISED_ZOOM, _DENOISED_FINEST = 1.9, 100
_WIDE_SURROUND = 8.0  # keeps broad structures in view at those finer levels
_MORE_EVIDENCE = 1.15  # times; a finer level with less makes the fit worse
_CLOSE_LIKENESS = 0.35  # a correlation
_SCALES = 1.18 ** np.arange(-6, 7)  # around equal areas
_LARGEST_RATIO = 12.0  # of lengths; a smaller section would be a few pixels of the larger one's raster
_LIKELY_RATIO = 6.0  # beyond which anything but two sets of counts is taken to be in different units
CORNERS = np.array([[-0.4, -0.4], [-0.4, 0.4], [0.4, -0.4], [0.4, 0.4]])


@dataclass(frozen=True, eq=False)
class Pair:
    """The smaller section is the observed one, which is the user's target if `swapped`.

    `scale` is the observed frame's unit in the source's frame.
    """

    observed: Section
    source: Section
    scale: float
    swapped: bool
    _levels: dict[tuple[float, Look], tuple[Level, Level]] = field(default_factory=dict)

    @classmethod
    def of(cls, moving: Section, fixed: Section, scale: float) -> Pair:
        return cls(fixed, moving, 1 / scale, True) if scale > 1.15 else cls(moving, fixed, scale, False)

    @property
    def size(self) -> float:
        return 1 / self.scale if self.swapped else self.scale

    @property
    def grain(self) -> float:
        return max(self.observed.grain, self.source.grain / self.scale)

    def levels(self, pixels: float, look: Look, near: Warp | None = None) -> tuple[Level, Level]:
        if (pixels, look) not in self._levels:
            observed = level(self.observed.raster, 1 / pixels, look)
            self._levels[pixels, look] = observed, level(self.source.raster, self.scale / pixels, look)
        return self._levels[pixels, look]

    def evidence(self, agreement: Agreement, pixels: float) -> Tensor:
        return agreement.strength

    def marks(self, matrix: np.ndarray) -> np.ndarray:
        return Linear(np.linalg.inv(matrix) if self.swapped else matrix)(CORNERS)


def _same_units_scale(moving: Section, fixed: Section) -> float:
    """The moving frame's unit in the fixed frame, if the units are as given or else alike."""
    ratio = moving.um_per_unit / fixed.um_per_unit if moving.um_per_unit and fixed.um_per_unit else 1.0
    return ratio * moving.unit / fixed.unit


def _scale_is_known(moving: Section, fixed: Section) -> bool:
    return bool(moving.um_per_unit and fixed.um_per_unit)


def _prior(moving: Section, fixed: Section) -> Prior:
    return Prior(scale=_SHRINKAGE) if _scale_is_known(moving, fixed) else Prior()


def _attempts(moving: Section, fixed: Section, options: Options) -> Iterator[tuple[list[float], int]]:
    """Scales to search and the channels to take as shared, from the likeliest on."""
    stated, are_counts = _same_units_scale(moving, fixed), moving.raster.kind == fixed.raster.kind == "counts"
    is_fixed = _scale_is_known(moving, fixed) or options.model == "rigid"
    largest = _LARGEST_RATIO if is_fixed or are_counts else _LIKELY_RATIO
    plausible = 1 / largest < stated < largest
    if is_fixed:
        if not plausible:
            raise verdict.sizes_differ(stated, (1 / largest, largest))
        likely, others = [stated], []
    else:
        likely = [stated] * plausible + [1.0] * int(abs(np.log(stated)) > 0.08)
        others = [s for s in _SCALES.tolist() if abs(np.log(np.divide(likely, s))).min() > 0.06]
    yield likely, options.shared
    if others:
        yield others, options.shared
    if options.shared and not are_counts:
        yield likely, 0


def find_pose(moving: Section, fixed: Section, options: Options, *, is_link: bool) -> list[Candidate]:
    """The finalists of a search that widens until one pose stands clear of the rest."""
    finalists: list[Candidate] = []
    for scales, shared in _attempts(moving, fixed, options):
        entrants = []
        for scale in scales:
            pair = Pair.of(moving, fixed, scale)
            turns = guidance.turns(moving.to_frame.matrix, fixed.to_frame.matrix, options, _ANGLES, pair.swapped)
            found = search(*pair.levels(_SEARCH_PIXELS, EVEN), Sweep(*turns, shared))
            entrants += enter(pair, *best_poses(*found, _ENTRANTS // 2), options)
        finalists += contest(shortlist(entrants, _ENTRANTS, 0.12), _ROUNDS, _prior(moving, fixed), options)
        # A scale that was only guessed needs more to show for itself.
        is_stated = np.isclose(leader(finalists).problem.size, _same_units_scale(moving, fixed))
        if verdict.is_plain(finalists, _PLAIN_LEAD * (1 if is_stated else 1.5)):
            break
    if not verdict.is_plain(finalists, _PLAIN_LEAD):
        return contest(shortlist(finalists, _TIEBREAK.keep, 0.1), [_TIEBREAK], _prior(moving, fixed), options)
    if verdict.convinces(finalists, verdict.pair_bar(finalists, options, is_link=is_link)):
        return finalists
    # The pose is settled, and only its strength and its hand are in doubt.
    hands, other = standings(finalists)
    return [*play(hands, _TIEBREAK, _prior(moving, fixed)), *filter(None, [other])]


def _beyond_zones(pair: Pair, warp: Warp) -> float:
    """The most nats that labels can show. Any two maps of wide zones can be bent to look alike, up to a smooth rest."""
    if not pair.observed.raster.kind == pair.source.raster.kind == "labels":
        return np.inf
    return float(Match.at(warp, *pair.levels(_ROUNDS[-1].pixels, EVEN)).agreement(zoned=True).detail)


def _reversed(pairs: Pairs | None, pair: Pair, warp: Warp) -> Pairs | None:
    if pairs is None or not pair.swapped:
        return pairs
    linear = pair.source.to_frame.inverse.matrix @ warp.matrix[0].cpu().numpy() @ pair.observed.to_frame.matrix
    return Pairs(pairs.target, pairs.source, pairs.tangents @ linear[:2, :2].T)


def _given_pose(moving: Section, fixed: Section, start: Pairs, options: Options) -> tuple[Pair, Warp]:
    scale = np.sqrt(fixed.to_frame(start.target).var(axis=0).sum() / moving.to_frame(start.source).var(axis=0).sum())
    pair = Pair.of(moving, fixed, float(scale))
    if pair.swapped:
        start = Pairs(start.target, start.source, np.zeros_like(start.source))
    term = guidance.anchors(start, pair.observed, pair.source.to_frame)
    return pair, guidance.warp_through(term, pair.observed, "diffeomorphic", options, options.mirror)


def _manner(pair: Pair, may_denoise: bool) -> tuple[Prior, Look]:
    """Of the last fits."""
    observed, source = pair.observed, pair.source
    prior = _prior(observed, source)
    prior = replace(prior, a=prior.a / min(1.0, pair.scale))  # a piece bends with the section that it is part of
    if not (may_denoise and observed.raster.is_density and source.raster.is_density):
        return prior, observed.look
    # Without its noise, flat or layered tissue holds nothing in place, so the prior must keep the pose.
    return replace(prior, shift=0.04, turn=0.06, doubt=0.9), replace(observed.look, denoise=True)


def _finer_levels(pair: Pair, refined: Refined, pixels: float, look: Look, options: Options) -> list[float]:
    """Levels beyond the grain, where noise is out of the way and the fit so far shows that they would tell more."""
    observed, source, warp = pair.observed, pair.source, refined.fit.warp
    if options.alone or options.settings.resolution:
        return []
    if observed.raster.is_stain != source.raster.is_stain:
        finest = min(_FINEST, 1 / max(observed.least_blur, source.least_blur / pair.scale))
        is_close = float(refined.match.agreement().correlation) > _CLOSE_LIKENESS
        return ladder(pixels, finest, options, 1.0)[1:] if is_close else []
    finer = ladder(pixels, min(_DENOISED_FINEST, _DENOISED_ZOOM / pair.grain), options, 1.0)[1:]
    if not (look.denoise and finer):
        return []
    match = Match.at(warp, *pair.levels(finer[-1], look), refined.match.order, options.known)
    return finer if match.agreement().detail > _MORE_EVIDENCE * refined.match.agreement().detail else []


def _fitted(moving: Section, fixed: Section, options: Options, *, is_link: bool) -> tuple[Pair, Refined, Quality]:
    quality, coarsest = Quality(), _ROUNDS[0].pixels
    if start := guidance.starting_pairs(moving, options):
        pair, warp = _given_pose(moving, fixed, start, options)
    else:
        finalists = find_pose(moving, fixed, options.stage(0.0, 0.5), is_link=is_link)
        best = leader(finalists)
        assert isinstance(best.problem, Pair)
        pair, warp, coarsest = best.problem, best.warp, _COARSEST
        bar = verdict.pair_bar(finalists, options, is_link=is_link)
        quality = verdict.judge(finalists, options, bar, _beyond_zones(pair, warp))

    observed, source = pair.observed, pair.source
    unit = moving.unit * (pair.scale if pair.swapped else 1)
    warp = guidance.simplified(warp, observed, options, _same_units_scale(observed, source))
    landmarks = guidance.pull_of(_reversed(options.landmarks, pair, warp), observed, source.to_frame, options, unit)
    # Noise averages out over a linear map, and along a stack's tracks.
    usual, look = _manner(pair, may_denoise=options.model == "diffeomorphic" and not is_link)
    levels = ladder(coarsest, float(np.clip(1 / pair.grain, _COARSEST, _FINEST)), options, unit)
    prior = options.prior(usual, unit)
    refined = refine(pair, warp, prior, levels, options.stage(0.5, 1.0), landmarks, look=look)
    if finer := _finer_levels(pair, refined, levels[-1], look, options):
        look = replace(look, surround=_WIDE_SURROUND) if look.denoise else look
        further = refine(pair, refined.fit.warp, refined.fit.prior, finer, options, landmarks, look=look)
        refined = replace(further, history=np.concatenate([refined.history, further.history], axis=1))
    return pair, refined, quality


def _transform(pair: Pair, refined: Refined, standing: Quality, options: Options, finish: list[Flow]) -> Transform:
    observed, source, warp = pair.observed, pair.source, refined.fit.warp
    chain = (observed.to_frame, *finish, *steps_of(warp, options), source.to_frame.inverse)
    determinant = float(warp.matrix[0].det())
    quality, trace = refined.diagnosed(standing, observed, options)
    quality = replace(quality, mirrored=determinant < 0, scale=abs(determinant) ** 0.5 * source.unit / observed.unit)
    transform = Transform(chain, quality, observed.footprint(), source.footprint(), trace)
    return transform.inverse if pair.swapped else transform


def link_pair(moving: Section, fixed: Section, options: Options) -> Transform:
    """The smooth part of `align_pair` alone, between sections that the user has said belong together."""
    return _transform(*_fitted(moving, fixed, options, is_link=True), options, [])


def align_pair(moving: Section, fixed: Section, options: Options) -> Transform:
    """The map from the moving section's units to the fixed one's. Raises `AlignmentError` if none convinces."""
    pair, refined, standing = _fitted(moving, fixed, options, is_link=False)
    finish = finishing_flows(pair.observed, pair.source, refined.fit.warp, options)
    return with_distortion(_transform(pair, refined, standing, options, finish))
