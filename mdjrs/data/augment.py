"""From cuts of prepared pairs to a batch. It runs on their device and reads nothing back."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from mdjrs.config.plan import PlannedData
from mdjrs.config.schema import Augment
from mdjrs.data.batch import Batch, Draw
from mdjrs.data.domains import Images
from mdjrs.data.noise import node_shape, smoothed
from mdjrs.data.prepare import Layers
from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur, shrink

NO_AUGMENTATION = Augment(rotation_deg=0, zoom=0, gamma=0)
SHADING_SHARE = 0.4  # Of `gamma`: noise reaches further than the uniform draws do.
# A random warp is a multiple of the motion that the patient really made, plus noise.
MOTION_FACTORS, NOISE_FACTORS = (-1.3, 1.3), (0.1, 1.1)
NOISE_BY_NODES = {3: 1.0, 8: 0.6}
WARP_STRIDE, WARP_SQUARINGS = 4, 5


def make_batch(
    cuts: Mapping[str, Tensor], draw: Draw, data: PlannedData, augment: Augment
) -> Batch:
    """Each cut is shaped (count, layers, depth, rows, columns).

    `own` is always there. `stranger` replaces its X, and `partner` gives the partners.
    """
    points = _placements(cuts["own"], data.size_px, augment)

    def placed(role: str) -> Layers:
        cut = cuts[role]
        layers = fields.sample(cut.flatten(1, 2), points)
        layers = layers.unflatten(1, cut.shape[1:3]) if draw.depth else layers
        return Layers.split(layers, len(data.label_ids))

    own = placed("own")
    moving = placed("stranger") if "stranger" in cuts else own
    images, organs = Images(moving.x, own.y), Images(moving.x_organs, own.y_organs)
    augmented = partners = Images.split(_recoloured(images.joined(), augment.gamma))
    valid, field, partner_organs = own.valid, None, organs
    if "partner" in cuts:
        other = placed("partner")
        partners, partner_organs = Images(other.x, other.y), Images(other.x_organs, other.y_organs)
    elif draw.partner == "warp":
        field, backward = _warps(own.motion, augment.warp_px)
        layers = *augmented, *organs
        warped = fields.warp(torch.cat(layers, 1), backward)
        x, y, x_organs, y_organs = warped.split([layer.shape[1] for layer in layers], 1)
        partners, partner_organs = Images(x, y), Images(x_organs, y_organs)
        shape = field.shape[2:]
        valid = valid * fields.inside(fields.identity(shape, field.device) + field, shape)
    return Batch(
        images, augmented, partners, valid, own.body, own.trust, organs, partner_organs, field
    )


def _uniform(like: Tensor, shape: Sequence[int], low: float, high: float) -> Tensor:
    return like.new_empty(shape).uniform_(low, high)


def _factors(like: Tensor, low: float, high: float) -> Tensor:
    """One number a sample, shaped to broadcast against `like`."""
    return _uniform(like, (len(like), *[1] * (like.ndim - 1)), low, high)


def _noise(like: Tensor, nodes: int) -> Tensor:
    shape = like.shape[2:]
    return smoothed(like.new_empty(*like.shape[:2], *node_shape(nodes, shape)).normal_(), shape)


def _placements(cuts: Tensor, size_px: Sequence[int], augment: Augment) -> Tensor:
    """Where a training slice's pixels lie in each cut, shaped (count, 2, *size_px)."""
    count, largest_angle, zoom = len(cuts), math.radians(augment.rotation_deg), augment.zoom
    pixels = fields.identity(size_px, cuts.device).flatten(2)
    half = fields.per_axis([(side - 1) / 2 for side in size_px], pixels)
    centre = fields.per_axis([(side - 1) / 2 for side in cuts.shape[-2:]], pixels)
    angle = _uniform(cuts, (count,), -largest_angle, largest_angle)
    cos, sin = angle.cos(), angle.sin()
    turn = torch.stack([cos, -sin, sin, cos], 1).view(count, 2, 2)
    scale, shift = _uniform(cuts, (2, count, 2, 1), -zoom, zoom)
    return (turn @ ((1 + scale) * (pixels - half)) + shift * half + centre).unflatten(2, size_px)


def _recoloured(images: Tensor, spread: float) -> Tensor:
    """With random gamma, gain and shading."""
    if not spread:
        return images
    gamma, log_gain = _factors(images, -spread, spread).exp(), _factors(images, -spread, spread)
    log_gain = log_gain + SHADING_SHARE * spread * _noise(images, nodes=3)
    return images.sign() * images.abs() ** gamma * log_gain.exp()


def _warps(motion: Tensor, noise_px: float) -> tuple[Tensor, ...]:
    """A random warp and its inverse. A slice takes only the motion in its own plane."""
    shape = motion.shape[2:]
    motion = shrink(motion[:, -len(shape) :], WARP_STRIDE)
    noise = sum(size * _noise(motion, nodes) for nodes, size in NOISE_BY_NODES.items())
    velocity = _factors(motion, *MOTION_FACTORS) * blur(motion, 0.5)
    velocity = velocity + _factors(motion, *NOISE_FACTORS) * noise_px * noise
    ratios = [few / many for few, many in zip(motion.shape[2:], shape, strict=True)]
    velocity = velocity * fields.per_axis(ratios, velocity)
    both_ways = fields.integrate(torch.cat([velocity, -velocity]), WARP_SQUARINGS)
    return fields.resize_field(both_ways, shape).chunk(2)
