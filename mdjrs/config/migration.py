"""Settings that an earlier release stored, brought to today's format."""

from typing import Any

# Format 1 stored every loss weight for every method, and most methods did not read them.
_GAN = ("adversarial", "cycle", "identity")
_NOT_THE_REGISTRARS = (*_GAN, "paired", "structure", "dadv", "dc")


def migrated(settings: dict[str, Any]) -> dict[str, Any]:
    """Takes and gives dotted keys. Settings that state no version are taken as today's."""
    if settings.get("format_version") != 1:
        return settings
    method = settings.get("method", "mdjrs")
    kept = {key: value for key, value in settings.items() if _read_in_format_1(method, key)}
    return {"size": "small", "data.blank_background": False} | kept | {"format_version": 2}


def _read_in_format_1(method: str, key: str) -> bool:
    section, _, name = key.partition(".")
    if method == "mdjrs" or section not in ("loss", "feedback"):
        return True
    if section == "feedback":
        return False
    if method == "registrar":
        return name not in _NOT_THE_REGISTRARS
    return method in ("slir", "adsn") and name in _GAN
