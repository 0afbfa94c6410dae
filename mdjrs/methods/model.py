"""A trained model, applied to scans."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from mdjrs.config.plan import Plan
from mdjrs.data.domains import Domain
from mdjrs.data.planning import Look
from mdjrs.data.prepare import network_grid, network_source
from mdjrs.data.source import Source
from mdjrs.errors import InputError
from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur_across_slices
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.transform import Flow, Transform, points_mm, resample
from mdjrs.io.images import ImageLike, read_scan
from mdjrs.io.itk import to_itk
from mdjrs.methods.base import Method
from mdjrs.methods.model_file import MODEL_FILE as MODEL_FILE
from mdjrs.methods.model_file import describe, read_model, write_model
from mdjrs.networks.layers import as_slices, slicewise

SLICES_AT_ONCE = 32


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

    def domain_of_column(self, fixed: bool) -> Domain:
        """The domain of the training manifest's moving scans, or of its fixed ones."""
        return Domain.Y if fixed != self.plan.data.reverse else Domain.X

    def describe(self) -> dict:
        return describe(self.method, self.looks)

    def save(self, path: Path) -> None:
        write_model(path, self.method, self.looks)

    def _grid(self, source: Source) -> Grid:
        data, dims = self.plan.data, source.grid.dims
        if dims != len(data.spacing_mm):
            raise InputError(
                f"the model was trained on {len(data.spacing_mm)}D scans, and this one is {dims}D"
            )
        return network_grid(source, data)

    @torch.no_grad()
    def field(self, moving: Tensor, fixed: Tensor, moving_domain: Domain = Domain.X) -> Tensor:
        """R(G(x), y), on the networks' grid. A 2D registrar moves no voxel off its slice."""
        pair = torch.cat([moving, fixed], 1).to(self.device)

        def predict(both: Tensor) -> Tensor:
            forward = moving_domain is Domain.X
            return (self.method.field if forward else self.method.reverse_field)(*both.chunk(2, 1))

        if pair.ndim - 2 == self.plan.registrar.dims:
            return predict(pair).to(fixed.device)
        in_plane = torch.cat(
            [slicewise(predict, some) for some in pair.split(SLICES_AT_ONCE, 2)], 2
        )
        return torch.cat([torch.zeros_like(in_plane[:, :1]), in_plane], 1).to(fixed.device)

    def flow(self, moving: Source, fixed: Source, start: Transform, moving_domain: Domain) -> Flow:
        """The deformation between the fixed scan and the moving scan as `start` places it."""
        grid, data = self._grid(fixed), self.plan.data
        a, b = (
            network_source(moving, data).view(grid, start),
            network_source(fixed, data).view(grid),
        )
        return Flow(self.field(a.image, b.image, moving_domain), grid)

    @torch.no_grad()
    def _paint(self, source: Source, domain: Domain) -> tuple[Tensor, Tensor, Grid]:
        """The real and the synthetic scan, in network values, on the source's own slices."""
        if not self.method.synthesises:
            raise InputError(f"a '{self.plan.method}' model has no generators to synthesise with")
        grid = self._grid(source)
        spacing_mm = [*source.grid.spacing_along(grid.axes)[:-2], *grid.spacing_mm[-2:]]
        box = Grid.covering(source.grid.corners_mm, grid.axes, spacing_mm)
        grid = box.window(np.full(box.dims, -1.0), tuple(side + 2 for side in box.shape))
        image = network_source(source, self.plan.data).view(grid).image.to(self.device)
        slices = [
            self.method.translate(some, domain) for some in as_slices(image).split(SLICES_AT_ONCE)
        ]
        both = torch.cat([image, torch.cat(slices).view_as(image)]).to(source.image.device)
        if grid.dims == 3:  # Slices are painted one by one, which leaves stripes between them.
            both = blur_across_slices(both, float(grid.spacing_mm[-1] / grid.spacing_mm[0]))
        return both[:1], both[1:], grid

    def with_likeness(self, source: Source, domain: Domain) -> Source:
        """Add the scan as it looks in each domain. Both come from the networks' grid, so that
        one is no sharper than the other."""
        real, synthetic, grid = self._paint(source, domain)
        both = torch.cat([real, synthetic] if domain is Domain.X else [synthetic, real], 1)
        voxels = fields.map_points(grid.inverse, points_mm(source.grid, both.device))
        return replace(source, likeness=fields.sample(both, voxels))

    def moving_domain(self, moving: Source, fixed: Source, otherwise: Domain) -> Domain:
        """The moving scan's domain, as far as the intensities leave no doubt."""
        usual = np.subtract(self.looks[Domain.X].profile, self.looks[Domain.Y].profile)
        evidence = (moving.profile() - fixed.profile()) @ usual / (usual @ usual + 0.02)
        if abs(evidence) <= 0.3:
            return otherwise
        return Domain.X if evidence > 0 else Domain.Y

    def repainted(self, source: Source, domain: Domain) -> Source:
        """The source's synthetic twin, scaled as a real scan of the other domain would be."""
        _, synthetic, grid = self._paint(source, domain)
        other = self.looks[domain.other]
        voxels = fields.map_points(grid.inverse, points_mm(source.grid, synthetic.device))
        real_units = fields.sample(synthetic, voxels) * other.scale + other.offset
        low, high = other.tissue_range
        return replace(
            source, image=(real_units - low) / (high - low), offset=low, scale=high - low
        )

    def synthesize_scan(self, image: ImageLike, reverse: bool = False) -> Scan:
        scan = read_scan(image)
        own = self.domain_of_column(fixed=reverse)
        _, synthetic, grid = self._paint(Source.of(scan), own)
        real_units = synthetic * self.looks[own.other].scale + self.looks[own.other].offset
        return resample(Scan(real_units[0, 0].numpy(), grid), scan.grid)

    def synthesize(self, image: ImageLike, reverse: bool = False) -> sitk.Image:
        """Repaint a scan of the manifest's moving domain, or with `reverse` its fixed one.

        The result is in the other domain's real units, on the scan's own grid.
        """
        scan = self.synthesize_scan(image, reverse)
        return to_itk(scan.array, scan.grid)


def load_model(
    path: str | Path, device: torch.device | str | None = None, method: type[Method] | None = None
) -> Model:
    """Load a run folder's best model, or that file. No code that it names is imported.

    `method` is the class of a method of your own, unless its package offers it as an entry point.
    """
    trained, looks = read_model(Path(path), method)
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    return Model(trained.to(device).eval(), looks)
