"""The matching term: compare the warped source with the observed section, pixel by pixel."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from stwarp._core import contrast, mixture
from stwarp._core.features import Level
from stwarp._core.flow import Modes
from stwarp._core.grid import along_axes, lift, sample, slopes, smoother
from stwarp._core.lattice import Lattice
from stwarp._core.mixture import MATCH, Known, weighted_mean
from stwarp._core.term import Pull
from stwarp._core.warp import Warp

_PIXELS_PER_SAMPLE = 4 * torch.pi  # white noise blurred by one pixel has one independent value in this area
_GAIN = 3.2  # measured: slopes draw on finer scales than the residual, where more of it is independent
_LEAST_COVER_NOISE = 0.05
_LEAST_DETAIL_VARIANCE = 0.02
_OUTLINE_TOLERANCE = 0.15  # in cover
_OUTLINE_WORTH = 0.7  # about 0.2 nats for each pixel of matched outline
_NEIGHBOURHOOD = 2.0  # pixels over which a class makes itself more likely
_BASE_RATE = 0.01
_CENTRAL_RADIUS = 0.45  # 3 mm in a mouse brain
_SHARED_POWER = 1.5
_UNKNOWN = Known()


@dataclass(frozen=True)
class Agreement:
    """How well each member of a batch matches. `detail` and `outline` are log-likelihood ratios against chance."""

    detail: Tensor
    outline: Tensor
    correlation: Tensor
    overlap: Tensor

    @property
    def strength(self) -> Tensor:
        return self.detail + self.outline


def _edge(cover: Tensor) -> Tensor:
    return (4 * cover * (1 - cover)).clamp(min=0)


def _covariance(values: Tensor, weight: Tensor) -> Tensor:
    covariance = (values * weight) @ values.mT / (weight.sum(dim=-1, keepdim=True) + 1e-6)
    covariance.diagonal(dim1=1, dim2=2).add_(_LEAST_DETAIL_VARIANCE)
    return covariance


def _log_volume(values: Tensor, weight: Tensor) -> Tensor:
    factor = torch.linalg.cholesky_ex(_covariance(values - weighted_mean(values, weight), weight))[0]
    return factor.diagonal(dim1=1, dim2=2).log().sum(dim=1)


def _sameness(mine: Tensor, theirs: Tensor, weight: Tensor) -> Tensor:
    """From 0 to 1, the square of the share of two sides' covariance that links each channel to itself."""
    cross = ((mine - weighted_mean(mine, weight)) * weight) @ theirs.mT
    left, sizes, right = torch.linalg.svd(cross.nan_to_num())
    same = ((left * right.mT).sum(dim=1) * sizes.square()).sum(dim=1)
    return (same / (sizes.square().sum(dim=1) + 1e-12)).clamp(min=0).square()


class Match:
    """Each call samples the source, refits the contrast, takes an EM step and linearises what remains.

    Detail counts only where both sides have tissue, and the outline only where both have an edge, so tissue
    that one side lacks pulls on nothing. `observed` is one plane, or a pile with one plane for each batch member.
    """

    def __init__(self, observed: Level, source: Level, modes: Modes, order: int, known: Known) -> None:
        device = modes.device
        self.grid, self.source, self.order, self.known = observed.grid.plane, source, order, known
        self.lattice = Lattice(self.grid, modes)
        self.points = lift(self.lattice.grid.points(device), len(modes.width))
        self.observed = observed.planes.flatten(2)
        tissue = self.lattice.gather(self.observed[:, 0])
        self.strictness = tissue / (tissue.sum(dim=1, keepdim=True) + 1e-6) / observed.pixel**2
        self._trust = max(observed.trust, source.trust)
        self._are_counts = observed.kind == source.kind == "counts"
        self.classes: Tensor | None = None
        self.unexplained: list[Tensor] = []  # the share of the detail's variance, at each call
        self._cuts = None if observed.cuts is None or source.cuts is None else (observed.cuts.flatten(), source.cuts)
        # An atlas has no field of view, so a section's cut edge that follows its outline does so by chance.
        self._own_edges = 1.0 if observed.cuts is None or source.grid.ndim == 2 else 1 - observed.cuts.flatten()
        self._edge = _edge(self.observed[:, :1])
        self._neighbourhood = smoother(self.grid, [_NEIGHBOURHOOD * observed.pixel] * 2, device)
        # Tears and streaks are likelier away from the middle.
        central = torch.exp(-0.5 * (self.grid.points(device).norm(dim=1) / _CENTRAL_RADIUS).clamp(max=6).square())
        self._base_rates = _BASE_RATE * torch.stack(
            [1 + 8 * central, torch.ones_like(central), torch.ones_like(central)]
        )

    @classmethod
    def at(cls, warp: Warp, observed: Level, source: Level, order: int = 1, known: Known = _UNKNOWN) -> Self:
        """Already called at `warp`, to be asked for its agreement."""
        match = cls(observed, source, warp.modes, order, known)
        match(warp(match.points))
        return match

    def __call__(self, positions: Tensor) -> Pull:
        warped, gradients, natural = self._sample(positions)
        cover, detail = self.observed[:, :1], self.observed[:, 1:]
        edges = (self._edge * _edge(warped[:, :1])).sqrt() * natural
        if self.classes is None:
            self.classes = mixture.first_guess(cover, warped[:, :1])
        shared, matched = (cover * warped[:, :1]) ** _SHARED_POWER, self.classes[:, MATCH, None]
        weight = shared * matched
        predicted, detail_slopes = contrast.predict(warped[:, 1:], gradients[:, :, 1:], detail, weight, self.order)
        # Noise in the source flattens a least-squares contrast, and with it the slopes; this restores half of that.
        detail_slopes = detail_slopes * (weighted_mean(predicted.square(), weight)[:, None] + 1e-2) ** -0.25

        # Channels that share their noise must not be counted twice.
        factor = torch.linalg.cholesky_ex(_covariance(detail - predicted, weight))[0]
        identity = torch.eye(factor.shape[-1], device=factor.device, dtype=factor.dtype)
        whiten = torch.linalg.solve_triangular(factor, identity, upper=False)
        noise = factor.diagonal(dim1=1, dim2=2)[..., None]
        self.unexplained.append(factor.square().sum(dim=2).mean(dim=1))
        decorrelate = noise * whiten
        residual = torch.cat([cover - warped[:, :1], decorrelate @ (detail - predicted)], dim=1)
        gradients = torch.cat([gradients[:, :, :1], decorrelate[:, None] @ detail_slopes], dim=2)
        cover_variance = weighted_mean(residual[:, :1].square(), edges * matched) + _LEAST_COVER_NOISE**2
        variance = torch.cat([cover_variance, noise.square()], dim=1)
        if self.known.sigma_m:
            variance[:, 1:] = self.known.sigma_m**2

        prior = along_axes(self.classes.unflatten(-1, self.grid.shape), self._neighbourhood).flatten(2)
        seen = torch.cat([torch.ones_like(shared), (shared / detail.shape[1]).expand_as(predicted)], dim=1)
        self.classes = mixture.posterior(
            self.observed, residual, variance, seen, self.classes, prior + self._base_rates, self.known
        )
        self._last = warped, detail - predicted, natural

        weight = torch.cat([edges, shared.expand_as(predicted)], dim=1) * self.classes[:, MATCH, None]
        independence = (_GAIN * self._trust / _PIXELS_PER_SAMPLE) * self._roughness(residual, weight)[..., None]
        pull = gradients * (weight * (independence / variance))[:, None]
        force = (pull * residual[:, None]).sum(dim=2)
        curvature = torch.stack([(row[:, None] * gradients).sum(dim=2) for row in pull.unbind(dim=1)], dim=1)
        return Pull(self.lattice.gather(force), self.lattice.gather(curvature))

    def _sample(self, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The source's channels and their slopes at each pixel, and how far an edge there is the tissue's own."""
        source, pixels = self.source, self.lattice.to_pixels(positions)
        sampled = sample(source.with_slopes, source.grid, pixels).unflatten(1, (1 + source.grid.ndim, -1))
        natural = sampled.new_ones(())
        if self._cuts is not None:
            # Two fields of view have like edges whatever the tissue does.
            natural = 1 - self._cuts[0] * sample(self._cuts[1][None, None], source.grid, pixels)
        return sampled[:, 0], sampled[:, 1:], natural

    def _roughness(self, residual: Tensor, weight: Tensor) -> Tensor:
        """How fast each channel's residual changes, which says how independent its pixels are. About 1 for noise."""
        image, mask = residual.unflatten(-1, self.grid.shape), weight.unflatten(-1, self.grid.shape)
        roughness = (image.diff(dim=-1).square() * mask[..., 1:]).sum(dim=(2, 3))
        roughness += (image.diff(dim=-2).square() * mask[..., 1:, :]).sum(dim=(2, 3))
        return (roughness + 1e-3) / ((residual.square() * weight).sum(dim=2) + 1e-3)

    def _evidence(self, information: Tensor, weight: Tensor, zoned: bool) -> Tensor:
        """Nats against chance, from those of one independent sample."""
        (warped, residual, _), detail = self._last, self.observed[:, 1:]
        nats = information * weight.sum(dim=(1, 2)) / _PIXELS_PER_SAMPLE
        # A nat for each coefficient of the contrast, as in Akaike's criterion, or many channels match by luck.
        by_chance = detail.shape[1] * (warped.shape[1] - 1) * self.order
        if zoned:
            nats = nats * self._roughness(residual, weight.expand_as(residual)).mean(dim=1).clamp(max=1).square()
        evidence = (nats - by_chance).clamp(min=0) * self._trust**0.5
        # Like layers of other cells can be predicted too, but only by trading one channel for another.
        return evidence * _sameness(detail, warped[:, 1:], weight) if self._are_counts else evidence

    def agreement(self, *, zoned: bool = False) -> Agreement:
        """The state of the match at the last call. If `zoned`, pixels count for less the smoother the residual is."""
        warped, residual, natural = self._last
        cover, detail, source_cover = self.observed[:, :1], self.observed[:, 1:], warped[:, :1]
        shared = cover * source_cover
        information = (_log_volume(detail, shared.square()) - _log_volume(residual, shared.square())).clamp(min=0)
        closeness = torch.exp(-0.5 * ((cover - source_cover) / _OUTLINE_TOLERANCE).square().clamp(max=40))
        mine, theirs = (slopes(c.unflatten(-1, self.grid.shape), self.grid) for c in (cover, source_cover))
        parallel = (mine * theirs).sum(dim=0).flatten(2).clamp(min=0) * self.grid.spacing[0] ** 2
        return Agreement(
            detail=self._evidence(information, shared.square(), zoned),
            outline=_OUTLINE_WORTH * (parallel * natural * self._own_edges * closeness).sum(dim=(1, 2)),
            correlation=(1 - torch.exp(-2 * information / detail.shape[1])).sqrt(),
            overlap=(shared.sum(dim=(1, 2)) / (cover.square().sum(dim=(1, 2)) + 1e-6)).clamp(max=1),
        )
