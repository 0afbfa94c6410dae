"""The files behind a scan's path, which may be a folder, a header or a choice like `FOLDER#2`."""

import re
from pathlib import Path

DETACHED_DATA = re.compile(r"^(?:ElementDataFile\s*=|data ?file:)\s*(.*)", re.MULTILINE | re.DOTALL)
ANALYZE_ENDINGS = (".hdr", ".img", ".hdr.gz", ".img.gz")


def split_choice(path: Path) -> tuple[Path, int | None]:
    """`FOLDER#2` is the second series of a folder, unless something has that very name."""
    if not path.exists() and (chosen := re.fullmatch(r"(.*)#(\d+)", str(path))):
        return Path(chosen[1]), int(chosen[2])
    return path, None


def files_of(path: Path) -> list[Path]:
    """Every existing file that the path is read from."""
    path, _ = split_choice(path)
    name = path.name.lower()
    if path.is_dir():
        return [file for file in visible_files(path) if is_dicom(file)]
    if not path.is_file():
        return []
    if name.endswith((".mhd", ".nhdr")):
        return [path, *filter(Path.is_file, _detached_data(path))]
    if name.endswith(ANALYZE_ENDINGS):
        stem = re.sub(r"\.(hdr|img)(\.gz)?$", "", path.name, flags=re.IGNORECASE)
        # SPM keeps an Analyze file's position in a .mat file.
        endings = (*ANALYZE_ENDINGS, ".mat", ".HDR", ".IMG")
        return list(filter(Path.is_file, (path.with_name(stem + ending) for ending in endings)))
    return [path]


def visible_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("[!.]*") if path.is_file())


def is_dicom(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"


def _detached_data(header: Path) -> list[Path]:
    """MetaImage and NRRD both name one file, a list, or a pattern with its range."""
    found = DETACHED_DATA.search(header.read_text(errors="surrogateescape"))
    first, *below = [line.strip() for line in found[1].splitlines() or [""]] if found else [""]
    if first.split()[:1] == ["LIST"]:
        names = below
    elif numbered := re.fullmatch(r"(.*)%\d*d(\S*)( +-?\d+)+", first):
        return sorted(header.parent.glob(f"{numbered[1]}*{numbered[2]}"))
    else:
        names = [first]
    return [header.parent / name for name in names]
