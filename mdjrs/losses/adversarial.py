"""Adversarial losses on a discriminator's raw scores, and the paper's consistency term."""

import torch.nn.functional as F
from torch import Tensor

from mdjrs.geometry.fields import warp


def discriminator_loss(real: Tensor, fake: Tensor) -> Tensor:
    return ((real - 1).square().mean() + fake.square().mean()) / 2


def generator_loss(fake: Tensor) -> Tensor:
    return (fake - 1).square().mean()


def field_discriminator_loss(real: Tensor, fake: Tensor) -> Tensor:
    """Dφ's side of L_dadv: -log Dφ(φ_real) - log(1 - Dφ(φ_fake))."""
    return F.softplus(-real).mean() + F.softplus(fake).mean()


def field_generator_loss(fake: Tensor) -> Tensor:
    """The generators' side of L_dadv, in the form that does not saturate: -log Dφ(φ_fake)."""
    return F.softplus(-fake).mean()


def deformation_consistency(image: Tensor, real_field: Tensor, fake_field: Tensor) -> Tensor:
    """L_dc: one real image should land in the same place under both fields."""
    return (warp(image, real_field) - warp(image, fake_field)).abs().mean()
