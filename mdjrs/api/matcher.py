"""The engine, set up once for however many pairs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from mdjrs import __version__
from mdjrs.api.pair import Inputs, Pair
from mdjrs.api.result import Registration
from mdjrs.data.domains import Domain
from mdjrs.errors import InputError
from mdjrs.io.fingerprint import fingerprint
from mdjrs.registration.request import Options, Request
from mdjrs.registration.result import register_scans

if TYPE_CHECKING:
    from mdjrs.methods.model import Model

UNGUIDED = "it was not guided, since it lacks one of the two label maps"


@dataclass(frozen=True, eq=False)
class Matcher:
    """How pairs are to be registered, and where."""

    options: Options
    device: torch.device
    model: Model | None = None
    model_fingerprint: str | None = None
    guide: bool = False
    moving_domain: Domain = Domain.X

    @classmethod
    def of(
        cls,
        options: Options,
        model: Model | str | Path | None = None,
        guide: bool = False,
        device: torch.device | str | None = None,
    ) -> Matcher:
        options.check(model is not None)
        device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if not isinstance(model, str | Path):
            return cls(options, device, model, "in memory" if model else None, guide)
        from mdjrs.methods.model import load_model  # Slow, and often not needed.
        from mdjrs.methods.model_file import MODEL_FILE

        file = Path(model) / MODEL_FILE if Path(model).is_dir() else Path(model)
        return cls(options, device, load_model(model, device), fingerprint(file), guide)

    @classmethod
    def on_every_device(cls, options: Options, model: Path | None, guide: bool) -> list[Matcher]:
        """One for each GPU, or else one for the CPU."""
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        devices = [f"cuda:{index}" for index in range(gpus)] or ["cpu"]
        return [cls.of(options, model, guide, device) for device in devices]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that a result depends on besides its inputs."""
        return asdict(self.options) | {
            "guide": self.guide,
            "model": self.model_fingerprint,
            "moving_domain": self.moving_domain.name if self.model else None,
            "mdjrs": __version__,
        }

    def require_guidance(self, inputs: Sequence[Inputs]) -> None:
        labelled = [i.moving_labels is not None and i.fixed_labels is not None for i in inputs]
        if self.guide and not any(labelled):
            raise InputError("guiding needs both the moving and the fixed scan's label maps")

    def __call__(self, pairs: Sequence[Pair]) -> list[Registration | Exception]:
        """For each pair its registration, or the exception that it met."""
        requests = [self._request(pair) for pair in pairs]
        # Streams and graphs belong to the thread's current GPU, whatever a tensor's device is.
        with torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext():
            results = register_scans(requests, self.model, self.options, self.device)
        outcomes: list[Registration | Exception] = []
        for pair, request, result in zip(pairs, requests, results, strict=True):
            if isinstance(result, Exception):
                outcomes.append(result)
                continue
            if self.guide and request.fixed_labels is None:
                result.warnings.append(UNGUIDED)
            outcomes.append(Registration(pair, self.settings, result))
        return outcomes

    def one(self, pair: Pair) -> Registration:
        (outcome,) = self([pair])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _request(self, pair: Pair) -> Request:
        moving, fixed = pair.moving, pair.fixed
        guided = self.guide and moving.labels and fixed.labels
        return Request(
            moving.scan,
            fixed.scan,
            moving.mask,
            fixed.mask,
            moving_labels=moving.labels if guided else None,
            fixed_labels=fixed.labels if guided else None,
            moving_domain=self.moving_domain,
            initial=pair.initial,
        )
