"""What registration asks of a trained model."""

from typing import Protocol

from mdjrs.data.domains import Domain
from mdjrs.data.source import Source
from mdjrs.geometry.transform import Flow, Transform


class Learnt(Protocol):
    @property
    def synthesises(self) -> bool:
        """Whether `with_likeness` works."""

    @property
    def needs_translation(self) -> bool:
        """False for a network that was trained on pairs as they lie."""

    def moving_domain(self, moving: Source, fixed: Source, otherwise: Domain) -> Domain:
        """The moving scan's domain, as far as the intensities leave no doubt."""

    def with_likeness(self, source: Source, domain: Domain) -> Source:
        """The scan of `domain`, with its look in each of the two domains added."""

    def flow(self, moving: Source, fixed: Source, start: Transform, moving_domain: Domain) -> Flow:
        """The network's deformation, from the moving scan as `start` places it."""
