"""Finding a method's class by the name that a config gives it."""

from importlib.metadata import entry_points
from pkgutil import resolve_name

from mdjrs.config.loading import nearest
from mdjrs.errors import InputError
from mdjrs.methods.base import Method
from mdjrs.methods.baselines.adsn import Adsn
from mdjrs.methods.baselines.cyclemorph import CycleMorph
from mdjrs.methods.baselines.nemar import Nemar
from mdjrs.methods.baselines.slir import Slir
from mdjrs.methods.baselines.umdir import Umdir
from mdjrs.methods.mdjrs_net import MdjrsNet
from mdjrs.methods.registrar_only import RegistrarOnly

ENTRY_POINTS = "mdjrs.methods"
METHODS: dict[str, type[Method]] = {
    "mdjrs": MdjrsNet,
    "registrar": RegistrarOnly,
    "slir": Slir,
    "umdir": Umdir,
    "nemar": Nemar,
    "adsn": Adsn,
    "cyclemorph": CycleMorph,
}


def installed_method(name: str) -> type[Method] | None:
    """One of ours, or one that an installed package offers. A stored name may choose only these."""
    if name in METHODS:
        return METHODS[name]
    for offered in entry_points(group=ENTRY_POINTS):
        if name in (offered.name, offered.value):
            return _imported(offered.value)
    return None


def named_method(name: str) -> type[Method]:
    """For a name that the user gave, which may be any `package.module:Class`."""
    if method := installed_method(name):
        return method
    if ":" in name:
        return _imported(name)
    raise InputError(f"there is no method '{name}'; did you mean '{nearest(name, METHODS)}'?")


def _imported(name: str) -> type[Method]:
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the method {name}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(f"{name} is not a subclass of mdjrs.methods.Method")
    return found
