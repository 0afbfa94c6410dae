"""A trained model, applied to scans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import SimpleITK as sitk
import torch
from torch import Tensor, nn

from mdjrs.config.plan import Plan
from mdjrs.data.domains import Domain, Images
from mdjrs.data.look import Look, Traits
from mdjrs.data.prepare import network_grid, network_views
from mdjrs.data.source import Source, sources
from mdjrs.errors import InputError
from mdjrs.geometry.grid import Scan
from mdjrs.geometry.transform import Flow, Transform
from mdjrs.io.images import ImageLike, name_of, read_scan
from mdjrs.io.itk import to_itk
from mdjrs.methods.base import Method
from mdjrs.methods.model_file import describe, read_model, write_model
from mdjrs.methods.painter import SLICES_AT_ONCE, Painter
from mdjrs.networks.layers import set_memory_layout, slicewise
from mdjrs.registration.pipeline import starting_point

# Limits of `Look.strangeness`: within the first a scan fits a domain, and past the last it cannot.
# Past the second it is doubted if the other domain is nearer by that same factor.
FITTING, SUSPECT, FOREIGN = 1.2, 1.5, 3.5


class TrainedRegistrar(nn.Module):
    """R(G(x), y), with gradients. It takes the tensors that `Model.prepare` gives."""

    def __init__(self, method: Method, moving_domain: Domain) -> None:
        super().__init__()
        self.method, self.moving_domain = method, moving_domain

    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        """From two (batch, 1, *space) images to a field. A 2D network keeps to the slices."""
        pair = torch.cat([moving, fixed], 1)
        if pair.ndim - 2 == self.method.plan.registrar.dims:
            return self._predict(pair)
        slabs = [slicewise(self._predict, some) for some in pair.split(SLICES_AT_ONCE, 2)]
        return torch.cat([torch.zeros_like(fixed), torch.cat(slabs, 2)], 1)

    def _predict(self, pair: Tensor) -> Tensor:
        forward = self.moving_domain is Domain.X
        return (self.method.field if forward else self.method.reverse_field)(*pair.chunk(2, 1))


@dataclass(frozen=True, eq=False)
class Model:
    method: Method
    looks: list[Look]  # By domain.

    @property
    def plan(self) -> Plan:
        return self.method.plan

    @property
    def device(self) -> torch.device:
        return next(self.method.parameters()).device

    @property
    def synthesises(self) -> bool:
        return self.method.synthesises

    @property
    def needs_translation(self) -> bool:
        return self.plan.data.align != "none"

    @property
    def painter(self) -> Painter:
        return Painter(self.method, self.looks)

    def domain_of_column(self, fixed: bool) -> Domain:
        """The domain of the training manifest's moving scans, or of its fixed ones."""
        return Domain.Y if fixed != self.plan.data.reverse else Domain.X

    def reverses(self, domains: Sequence[str] | None) -> bool:
        """Whether named domains stand the other way round than in training."""
        if not (domains and (own := self.plan.data.domains)):
            return False
        given, trained = ([name.casefold() for name in names] for names in (domains, own))
        if sorted(given) != sorted(trained):
            raise InputError(f"the model's domains are {','.join(own)}, not {','.join(domains)}")
        return given != trained

    def describe(self) -> dict:
        return describe(self.method, self.looks)

    def save(self, path: Path) -> None:
        write_model(path, self.method, self.looks)

    def registrar(self, reverse: bool = False) -> TrainedRegistrar:
        """For a moving scan of the manifest's moving domain, or with `reverse` its fixed one."""
        return TrainedRegistrar(self.method, self.domain_of_column(fixed=reverse))

    def prepare(self, moving: ImageLike, fixed: ImageLike) -> Images:
        """Two scans as the registrar takes them: scaled, translated and on the networks' grid."""
        pair = sources(read_scan(moving), read_scan(fixed), device=self.device)
        return self._placed(*pair, starting_point(*pair, self))

    @torch.no_grad()
    def field(self, moving: Tensor, fixed: Tensor, moving_domain: Domain = Domain.X) -> Tensor:
        registrar = TrainedRegistrar(self.method, moving_domain)
        return registrar(moving.to(self.device), fixed.to(self.device)).to(fixed.device)

    def flow(self, moving: Source, fixed: Source, start: Transform, moving_domain: Domain) -> Flow:
        """The deformation between the fixed scan and the moving scan as `start` places it."""
        field = self.field(*self._placed(moving, fixed, start), moving_domain)
        return Flow(field, network_grid(fixed, self.plan.data))

    def _placed(self, moving: Source, fixed: Source, start: Transform) -> Images:
        x, y = network_views(moving, fixed, start, self.plan.data)
        return Images(x.image, y.image)

    def with_likeness(self, source: Source, domain: Domain) -> Source:
        return replace(source, likeness=self.painter.likeness(source, domain))

    def moving_domain(self, moving: Source, fixed: Source, otherwise: Domain) -> Domain:
        """The moving scan's domain, as far as the two scans' looks leave no doubt."""
        x, y = self.looks
        if x.resembles(y) and y.resembles(x):
            return otherwise
        first, second = (Traits(source, self.plan.data) for source in (moving, fixed))
        told, other = (
            self.looks[domain].strangeness(first) + self.looks[domain.other].strangeness(second)
            for domain in (otherwise, otherwise.other)
        )
        return otherwise.other if told > SUSPECT * other else otherwise

    def synthesize(
        self, image: ImageLike, reverse: bool = False, check_domain: bool = True
    ) -> sitk.Image:
        """Repaint a scan of the manifest's moving domain, or with `reverse` its fixed one.

        The result is in the other domain's real units, on the scan's own grid.
        """
        scan = self.synthesize_scan(image, reverse, check_domain)
        return to_itk(scan.array, scan.grid)

    def synthesize_scan(
        self, image: ImageLike, reverse: bool = False, check_domain: bool = True
    ) -> Scan:
        painter, scan = self.painter, read_scan(image)
        if check_domain:
            self._require_domain(Source.of(scan), reverse, name_of(image, "the image"))
        return painter.scan(scan, self.domain_of_column(fixed=reverse))

    def _require_domain(self, source: Source, reverse: bool, name: str) -> None:
        network_grid(source, self.plan.data)  # The number of dimensions comes first.
        domain, scan = self.domain_of_column(fixed=reverse), Traits(source, self.plan.data)
        told, other = (self.looks[d].strangeness(scan) for d in (domain, domain.other))
        if told <= min(FOREIGN, SUSPECT * max(other, 1)):
            return
        if other <= FITTING:
            names = self.plan.data.domains or ("moving", "fixed")
            column, opposite = reversed(names) if reverse else names
            raise InputError(
                f"{name} looks like the model's {opposite} scans, and not its {column} ones; "
                f"{'leave out' if reverse else 'pass'} --reverse"
            )
        raise InputError(
            f"{name} looks like neither of the model's two domains; "
            "train a model on such scans, from this one with --init if you like, "
            "or pass --no-domain-check to repaint it all the same"
        )


def load_model(
    path: str | Path, device: torch.device | str | None = None, method: type[Method] | None = None
) -> Model:
    """Load a run folder's best model, or that file. No code that it names is imported.

    `method` is the class of a method of your own, unless its package offers it as an entry point.
    """
    trained, looks = read_model(Path(path), method)
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    set_memory_layout(trained)
    return Model(trained.to(device).eval(), looks)
