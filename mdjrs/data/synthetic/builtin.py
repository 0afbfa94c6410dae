"""Generated data, written as an ordinary data set so that it takes the same path as real scans."""

from collections.abc import Callable, Sequence
from pathlib import Path

from mdjrs.data.cases import SPLITS
from mdjrs.data.synthetic.phantom import GeneratedPair, phantom
from mdjrs.data.synthetic.shapes import shapes
from mdjrs.io.images import write_scan
from mdjrs.io.tables import write_table

GENERATORS: dict[str, Callable[[tuple[int, ...]], GeneratedPair]] = {
    "phantom": phantom,
    "shapes": shapes,
}


def write_generated(
    folder: Path, generate: Callable[[tuple[int, ...]], GeneratedPair], counts: Sequence[int]
) -> Path:
    """Write `counts` train, val and test pairs, and return their manifest."""
    rows = []
    for number, (split, count) in enumerate(zip(SPLITS, counts, strict=True)):
        for index in range(count):
            pair, row = generate((number, index)), {"subject": f"{split}{index:03}"}
            for column in ("moving", "fixed", "moving_labels", "fixed_labels"):
                row[column] = f"{row['subject']}_{column}.nii.gz"
                write_scan(folder / row[column], getattr(pair, column))
            rows.append(row | {"split": split})
    write_table(folder / "pairs.csv", rows)
    return folder / "pairs.csv"
