import json

import numpy as np
import pytest

from mdjrs.errors import InputError
from mdjrs.io.landmarks import read_landmarks

POINTS = [[12.5, -3.25, 140.125], [-7, 8, 9.5]]
FCSV_HEADER = (
    "# Markups fiducial file version = 4.10\n# CoordinateSystem = {}\n"
    "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"
)


def fcsv(system, sign):
    rows = (f'n,{sign * x},{sign * y},{z},0,0,0,1,1,1,0,"tip, {z}",,\n' for x, y, z in POINTS)
    return FCSV_HEADER.format(system) + "".join(rows)


def markups(system, sign, **more):
    points = [
        {"label": f"tip, {z}", "position": [sign * x, sign * y, z], **more} for x, y, z in POINTS
    ]
    return json.dumps({"markups": [{"coordinateSystem": system, "controlPoints": points}]})


def read(folder, name, text):
    (folder / name).write_text(text)
    return read_landmarks(folder / name, 3)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "x;y;z\n12,5;-3,25;140,125\n-7;8;9,5\n"),
        ("a.csv", 'x,y,z\n"12,5","-3,25","140,125"\n-7,8,"9,5"\n'),
        ("a.csv", "x;y;z\n12,500;-3,250;140,125\n-7,000;8,000;9,500\n"),
        ("a.csv", "name,x,y,z\na,12.5,-3.25,140.125\nb,-7,8,9.5\nTotal,5.5,4.75,149.625\n"),
        ("a.csv", "X (mm),Y [mm],z_mm\n12.5,-3.25,140.125\n-7,8,9.5\n"),
        ("a.fcsv", fcsv("LPS", 1)),
        ("a.fcsv", fcsv("RAS", -1)),
        ("a.fcsv", fcsv("0", -1)),
        ("a.csv", fcsv("RAS", -1)),
        ("a.mrk.json", markups("LPS", 1)),
        ("a.mrk.json", markups("RAS", -1)),
    ],
)
def test_the_same_points_however_they_were_saved(tmp_path, name, text):
    assert read(tmp_path, name, text).points_mm.tolist() == POINTS


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", 'x,y,z\n"1,234",5,6\n', "line 2: '1,234'"),
        ("a.csv", "x;y;z\n1,234;5.5;6\n", "line 2: '1,234'"),
        ("a.csv", "x (cm),y (cm),z (cm)\n1,2,3\n", "no header row"),
        ("a.fcsv", fcsv("IJK", 1), "LPS or RAS"),
        ("a.mrk.json", markups("LPS", 1, positionStatus="missing"), "not placed"),
        ("a.mrk.json", "[1, 2]", "not a Slicer list"),
    ],
)
def test_an_ambiguous_file_is_refused(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, text)


def test_a_slicer_file_keeps_its_header_and_its_convention(tmp_path):
    landmarks = read(tmp_path, "a.fcsv", fcsv("RAS", -1))
    landmarks.write(tmp_path / "b.fcsv", np.add(POINTS, [10, 0, 0]))
    first_row = 'n,-22.5,3.25,140.125,0,0,0,1,1,1,0,"tip, 140.125",,\n'
    assert (tmp_path / "b.fcsv").read_text().startswith(FCSV_HEADER.format("RAS") + first_row)


def test_points_and_names_pass_through_every_format(tmp_path):
    landmarks = read(tmp_path, "a.mrk.json", markups("RAS", -1))
    for name in ("b.mrk.json", "c.fcsv", "d.csv", "e.mrk.json"):
        landmarks.write(tmp_path / name, landmarks.points_mm)
        landmarks = read_landmarks(tmp_path / name, 3)
        assert landmarks.points_mm.tolist() == POINTS
        assert landmarks.file.names == ["tip, 140.125", "tip, 9.5"]
