"""A trained model: one safetensors file that describes itself."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mdjrs.config import Config
from mdjrs.data.domains import Domain
from mdjrs.data.prepare import network_grid, network_source
from mdjrs.data.source import Source
from mdjrs.errors import InputError
from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur_across_slices
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.transform import Flow, Transform, points_mm, resample
from mdjrs.io.files import atomic
from mdjrs.io.images import ImageLike, read_scan
from mdjrs.io.itk import to_itk
from mdjrs.methods import METHODS, Method
from mdjrs.methods.base import X, Y
from mdjrs.networks.layers import as_slices, slicewise

MODEL_FILE = "model.safetensors"
FORMAT_VERSION = 1
SLICES_AT_ONCE = 32


@dataclass(frozen=True)
class Look:
    """What is typical of one domain's training scans."""

    offset: float  # With `scale`, from network values to real units.
    scale: float
    tissue_range: list[float]  # In real units.
    profile: list[float]


@dataclass(frozen=True, eq=False)
class Model:
    method: Method
    domains: list[Look]  # X, then Y.

    @property
    def config(self) -> Config:
        return self.method.config

    @property
    def device(self) -> torch.device:
        return next(self.method.parameters()).device

    @property
    def synthesises(self) -> bool:
        return self.method.synthesises

    @property
    def needs_translation(self) -> bool:
        return self.config.data.align != "none"

    def domain_of_column(self, fixed: bool) -> Domain:
        """The domain of the training manifest's moving scans, or of its fixed ones."""
        return Domain.Y if fixed != self.config.data.reverse else Domain.X

    def describe(self) -> dict:
        return {
            "format_version": FORMAT_VERSION,
            "domains": [asdict(domain) for domain in self.domains],
            "config": self.config.model_dump(mode="json"),
        }

    def save(self, path: Path) -> None:
        weights = {
            name: tensor.cpu().contiguous() for name, tensor in self.method.state_dict().items()
        }
        with atomic(path, durable=True) as scratch:
            scratch.write_bytes(save(weights, {"mdjrs": json.dumps(self.describe())}))

    def _grid(self, source: Source) -> Grid:
        data, dims = self.config.data, source.grid.dims
        assert data.spacing_mm
        if dims != len(data.spacing_mm):
            raise InputError(
                f"the model was trained on {len(data.spacing_mm)}D scans, and this one is {dims}D"
            )
        return network_grid(source, data)

    @torch.no_grad()
    def field(self, moving: Tensor, fixed: Tensor, reverse: bool = False) -> Tensor:
        """R(G(x), y), on the networks' grid. A 2D registrar moves no voxel off its slice."""
        pair = torch.cat([moving, fixed], 1).to(self.device)

        def predict(both: Tensor) -> Tensor:
            return (self.method.reverse_field if reverse else self.method.field)(*both.chunk(2, 1))

        if pair.ndim - 2 == self.config.registrar.dims:
            return predict(pair).to(fixed.device)
        in_plane = torch.cat(
            [slicewise(predict, some) for some in pair.split(SLICES_AT_ONCE, 2)], 2
        )
        return torch.cat([torch.zeros_like(in_plane[:, :1]), in_plane], 1).to(fixed.device)

    def flow(self, moving: Source, fixed: Source, start: Transform, moving_domain: Domain) -> Flow:
        """The deformation between the fixed scan and the moving scan as `start` places it."""
        grid, data = self._grid(fixed), self.config.data
        a, b = (
            network_source(moving, data).view(grid, start),
            network_source(fixed, data).view(grid),
        )
        return Flow(self.field(a.image, b.image, moving_domain is Domain.Y), grid)

    @torch.no_grad()
    def _paint(self, source: Source, domain: int) -> tuple[Tensor, Tensor, Grid]:
        """The real and the synthetic scan, in network values, on the source's own slices."""
        if not self.method.synthesises:
            raise InputError(f"a '{self.config.method}' model has no generators to synthesise with")
        grid = self._grid(source)
        spacing_mm = [*source.grid.spacing_along(grid.axes)[:-2], *grid.spacing_mm[-2:]]
        box = Grid.covering(source.grid.corners_mm, grid.axes, spacing_mm)
        grid = box.window(np.full(box.dims, -1.0), tuple(side + 2 for side in box.shape))
        image = network_source(source, self.config.data).view(grid).image.to(self.device)
        slices = [
            self.method.translate(some, domain) for some in as_slices(image).split(SLICES_AT_ONCE)
        ]
        both = torch.cat([image, torch.cat(slices).view_as(image)]).to(source.image.device)
        if grid.dims == 3:  # Slices are painted one by one, which leaves stripes between them.
            both = blur_across_slices(both, float(grid.spacing_mm[-1] / grid.spacing_mm[0]))
        return both[:1], both[1:], grid

    def with_likeness(self, source: Source, domain: int) -> Source:
        """Add the scan as it looks in each domain. Both come from the networks' grid, so that
        one is no sharper than the other."""
        real, synthetic, grid = self._paint(source, domain)
        both = torch.cat([real, synthetic] if domain == X else [synthetic, real], 1)
        voxels = fields.map_points(grid.inverse, points_mm(source.grid, both.device))
        return replace(source, likeness=fields.sample(both, voxels))

    def moving_domain(self, moving: Source, fixed: Source, otherwise: Domain) -> Domain:
        """The moving scan's domain, as far as the intensities leave no doubt."""
        usual = np.subtract(self.domains[X].profile, self.domains[Y].profile)
        evidence = (moving.profile() - fixed.profile()) @ usual / (usual @ usual + 0.02)
        if abs(evidence) <= 0.3:
            return otherwise
        return Domain.X if evidence > 0 else Domain.Y

    def repainted(self, source: Source, domain: int) -> Source:
        """The source's synthetic twin, scaled as a real scan of the other domain would be."""
        _, synthetic, grid = self._paint(source, domain)
        other = self.domains[1 - domain]
        voxels = fields.map_points(grid.inverse, points_mm(source.grid, synthetic.device))
        real_units = fields.sample(synthetic, voxels) * other.scale + other.offset
        low, high = other.tissue_range
        return replace(
            source, image=(real_units - low) / (high - low), offset=low, scale=high - low
        )

    def synthesize_scan(self, image: ImageLike, reverse: bool = False) -> Scan:
        scan = read_scan(image)
        own, other = (Y, X) if reverse != self.config.data.reverse else (X, Y)
        _, synthetic, grid = self._paint(Source.of(scan), own)
        real_units = synthetic * self.domains[other].scale + self.domains[other].offset
        return resample(Scan(real_units[0, 0].numpy(), grid), scan.grid)

    def synthesize(self, image: ImageLike, reverse: bool = False) -> sitk.Image:
        """Repaint a scan of the manifest's moving domain, or with `reverse` its fixed one.

        The result is in the other domain's real units, on the scan's own grid.
        """
        scan = self.synthesize_scan(image, reverse)
        return to_itk(scan.array, scan.grid)


def load_model(path: str | Path, device: torch.device | str | None = None) -> Model:
    """Load a run folder's best model, or that file. No code in it is run."""
    file = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"there is no model at {file}")
    try:
        with safe_open(file, "pt") as stored:
            about = json.loads((stored.metadata() or {})["mdjrs"])
            weights = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        if about["format_version"] != FORMAT_VERSION:
            raise InputError(
                f"{file} has format version {about['format_version']}; upgrade mdjrs to open it"
            )
        config = Config.model_validate(about["config"])
        method = METHODS[config.method](config)
        method.load_state_dict(weights)
        domains = [Look(**about["domains"][domain]) for domain in (X, Y)]
    except InputError:
        raise
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{file} is damaged or is not an mdjrs model: {error}") from None
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(f"{file} is damaged: some of its weights are not finite")
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    return Model(method.to(device).eval(), domains)
