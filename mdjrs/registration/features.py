"""What is compared between two scans. None of it depends on their having the same contrast."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mdjrs.data.source import View
from mdjrs.geometry.descriptors import local_contrast, mind
from mdjrs.geometry.filters import blur

BRIGHTEST = 2.0  # In tissue ranges. A hot spot or metal counts for no more than this.
SHARPENING = 0.5  # Resampling softens edges, and an unsharp mask gives them back.
MIND_SIGMA, SYNTHESIS_SIGMA, LABEL_SIGMA = 0.7, 4.0, 0.7  # In voxels.
# A feature is sound where this share of its neighbourhood was seen. Without this, the edge of
# one field of view is matched to the edge of the other.
LEAST_SEEN = 0.85


@dataclass(frozen=True)
class Feature:
    """`weight` multiplies the squared difference, summed over the feature's channels.

    One that can `earn` counts by the square of its correlation in the pair at hand, up to that
    correlation. A negative one serves as well as a positive one.
    """

    name: str
    describe: Callable[[View], Tensor | None]
    weight: float
    earn: float = 0.0


def _mind(view: View) -> Tensor:
    sharp = view.image.lerp(blur(view.image, 1.0), -SHARPENING)
    channels = mind(sharp, sigma=MIND_SIGMA)
    return channels.mul_(channels.shape[1] ** -0.5)


def _contrast(sigma: float) -> Callable[[View], Tensor]:
    """Its squared difference is the local correlation coefficient, but for a constant."""
    return lambda view: local_contrast(view.image, sigma)


def _synthesis(view: View) -> Tensor | None:
    return None if view.likeness is None else local_contrast(view.likeness, SYNTHESIS_SIGMA)


def _labels(view: View) -> Tensor | None:
    return None if view.labels is None else blur(view.labels, LABEL_SIGMA)


MIND = Feature("mind", _mind, weight=1.0)
CONTRAST = Feature("contrast", _contrast(2.5), weight=0.15, earn=0.65)
# Which organs are bright. It helps most where the edges leave doubt, between two modalities.
BRIGHTNESS = Feature("brightness", _contrast(8.0), weight=0.3, earn=0.2)
SYNTHESIS = Feature("synthesis", _synthesis, weight=0.01)
LABELS = Feature("labels", _labels, weight=2.0)
FEATURES = (MIND, CONTRAST, BRIGHTNESS, SYNTHESIS, LABELS)


@dataclass(frozen=True, eq=False)
class Layers:
    """A batch of scans, described. Each tensor is shaped (batch, channels, *space)."""

    features: dict[Feature, Tensor]
    body: Tensor
    valid: Tensor

    @classmethod
    def of(cls, view: View, features: tuple[Feature, ...] = FEATURES) -> Layers:
        seen = (view.valid > 0.99).float()
        image = view.image.clamp(0, BRIGHTEST)
        # What is hidden is painted over from around it, so that it leaves no edge behind.
        near, painted = blur(torch.cat([seen, image * seen], 1), 1.0).chunk(2, 1)
        view = replace(view, image=(painted / (near + 1e-6)).lerp_(image, seen))
        most = near.amax(tuple(range(2, near.ndim)), keepdim=True)  # Under 1 in a thin slab.
        described = {feature: feature.describe(view) for feature in features}
        present = {feature: values for feature, values in described.items() if values is not None}
        return cls(present, view.body, (near > LEAST_SEEN * most).float())

    @classmethod
    def stacked(cls, batch: list[Layers]) -> Layers:
        if len(batch) == 1:
            return batch[0]
        features = {
            key: torch.cat([one.features[key] for one in batch]) for key in batch[0].features
        }
        body, valid = (torch.cat([getattr(one, key) for one in batch]) for key in ("body", "valid"))
        return cls(features, body, valid)

    def map(self, change: Callable[[Tensor], Tensor]) -> Layers:
        features = {feature: change(values) for feature, values in self.features.items()}
        return Layers(features, change(self.body), change(self.valid))

    def without(self, *unwanted: Feature) -> Layers:
        return replace(self, features={f: v for f, v in self.features.items() if f not in unwanted})

    def unstacked(self) -> list[Layers]:
        return [self.map(lambda layer: layer[i : i + 1]) for i in range(len(self.body))]  # noqa: B023

    def weighted(self, gains: dict[Feature, Tensor] | None = None) -> Tensor:
        """All the features in one tensor. `gains` holds a factor for each pair, shaped (batch,)."""
        parts = []
        for feature, values in self.features.items():
            if gains and feature in gains:
                values = values * gains[feature].view(-1, *[1] * (values.ndim - 1))
            parts.append(values if feature.weight == 1 else values * feature.weight**0.5)
        return torch.cat(parts, 1)


def stacked_views(views: list[View]) -> View:
    if len(views) == 1:
        return views[0]
    present = [name for name, layer in vars(views[0]).items() if layer is not None]
    return View(**{name: torch.cat([getattr(view, name) for view in views]) for name in present})
