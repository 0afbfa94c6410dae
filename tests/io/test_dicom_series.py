"""DICOM as scanners and archives write it: phases, echoes and frames with their own rescale."""

import numpy as np
import pydicom
import pytest
from helpers import TINY, as_flags, cli
from pydicom import uid

from mdjrs.errors import InputError
from mdjrs.io.images import count_volumes, read_scan, read_series

SERIES = uid.generate_uid()


def dataset(**tags):
    one = pydicom.Dataset()
    one.update(tags)
    return one


def save(path, pixels=None, **tags):
    image = dataset(**{"SOPClassUID": uid.CTImageStorage, "Modality": "CT"} | tags)
    image.SOPInstanceUID = uid.generate_uid()
    image.file_meta = pydicom.dataset.FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if pixels is not None:
        image.set_pixel_data(pixels, "MONOCHROME2", 16)
    image.save_as(path, enforce_file_format=True)
    return path


def add_slices(folder, heights_mm, value, thickness_mm=4, **tags):
    """Slices of one value, in one series with those that the folder holds."""
    for height in heights_mm:
        number = len(list(folder.iterdir())) + 1
        save(
            folder / f"{number:03}",
            np.full((16, 16), value, np.int16),
            SeriesInstanceUID=SERIES,
            InstanceNumber=number,
            ImagePositionPatient=[0, 0, height],
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            PixelSpacing=[1, 1],
            SliceThickness=thickness_mm,
            **tags,
        )


def summary(path):
    scan = read_scan(path)
    return np.unique(scan.array).tolist(), len(scan.array), scan.grid.affine[2, 3]


@pytest.mark.parametrize("offset_mm", [0, 1, 2])
def test_two_phases_in_one_series_are_listed_and_kept_apart(tmp_path, offset_mm):
    add_slices(tmp_path, range(0, 20, 4), 10, AcquisitionNumber=1, AcquisitionTime="100000")
    later = range(offset_mm, 20, 4)
    add_slices(tmp_path, later, 20, AcquisitionNumber=2, AcquisitionTime="100110")
    with pytest.raises(InputError, match=r"(?s)#1 .*acquisition 1, at 100000.*#2 .*acquisition 2"):
        read_scan(tmp_path)
    assert summary(f"{tmp_path}#1") == ([10], 5, 0)
    assert summary(f"{tmp_path}#2") == ([20], 5, offset_mm)


@pytest.mark.parametrize(
    ("acquisitions", "thickness_mm"),
    [
        ([[0, 4, 8], [12, 16, 20]], 6),  # Slabs that follow on, of slices that overlap.
        ([[0], [4], [8], [12], [16], [20]], 6),
        ([[0, 8, 16], [4, 12, 20]], 4),  # Odd slices, and then even ones.
    ],
)
def test_one_volume_may_be_numbered_with_several_acquisitions(tmp_path, acquisitions, thickness_mm):
    for number, heights in enumerate(acquisitions):
        add_slices(tmp_path, heights, 10, thickness_mm, AcquisitionNumber=number)
    assert summary(tmp_path) == ([10], 6, 0)


def test_each_of_two_phases_may_be_numbered_with_several(tmp_path):
    for number, heights in enumerate([[0, 4], [8, 12], [1, 5], [9, 13]]):
        add_slices(tmp_path, heights, number // 2, AcquisitionNumber=number)
    assert (summary(f"{tmp_path}#1"), summary(f"{tmp_path}#2")) == (([0], 4, 0), ([1], 4, 1))


@pytest.mark.parametrize(
    ("tag", "words"),
    [("EchoNumbers", "echo 20"), ("EchoTime", "TE 20"), ("TriggerTime", "trigger 20")],
)
def test_echoes_and_heart_phases_can_be_told_apart(tmp_path, tag, words):
    for value in (3, 20):
        add_slices(tmp_path, [0, 4, 8], value, **{tag: value})
    with pytest.raises(InputError, match=f"#2 .*{words}"):
        read_scan(tmp_path)
    assert summary(f"{tmp_path}#2") == ([20], 3, 0)


@pytest.mark.parametrize(("tag", "count"), [("TemporalPositionIdentifier", 3), ("EchoTime", 1)])
def test_only_time_points_make_a_series(tmp_path, tag, count):
    for value in (3, 1, 2):
        add_slices(tmp_path, [0, 4], value, **{tag: value})
    assert count_volumes(tmp_path) == count
    if count > 1:
        assert [scan.array.max() for scan in read_series(tmp_path)] == [1, 2, 3]


def test_a_phase_with_a_slice_missing_is_refused(tmp_path):
    add_slices(tmp_path, [0, 4, 8, 0, 4], 1)
    with pytest.raises(InputError, match="share a position"):
        read_scan(tmp_path)


def test_a_slice_that_was_cut_short_is_refused(tmp_path):
    add_slices(tmp_path, [0, 4, 8], 1)
    (tmp_path / "002").write_bytes((tmp_path / "002").read_bytes()[:-100])
    with pytest.raises(InputError, match=r"002 .*cut short"):
        read_scan(tmp_path)


def save_frames(path, heights_mm, rescales):
    frames = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=[0, 0, height])],
            PixelValueTransformationSequence=[dataset(RescaleSlope=m, RescaleIntercept=b)],
        )
        for height, (m, b) in zip(heights_mm, rescales, strict=True)
    ]
    shared = dataset(
        PixelMeasuresSequence=[dataset(PixelSpacing=[2, 3], SliceThickness=2)],
        PlaneOrientationSequence=[dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
    )
    return save(
        path,
        np.full((len(frames), 8, 8), 100, np.int16),
        SOPClassUID=uid.EnhancedCTImageStorage,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
    )


def test_each_frame_has_its_own_rescale(tmp_path):
    scan = read_scan(save_frames(tmp_path / "a.dcm", [8, 4, 0], [(2, -5), (0.5, 0), (3, -1024)]))
    assert scan.array[:, 0, 0].tolist() == [-724, 50, 195]
    assert scan.grid.spacing_mm.tolist() == [4, 2, 3]


def test_the_phases_of_a_multi_frame_file_can_be_chosen(tmp_path):
    path = save_frames(tmp_path / "a.dcm", [0, 0, 4, 4], [(1, 0), (2, 0)] * 2)
    with pytest.raises(InputError, match="2 series"):
        read_scan(path)
    assert summary(f"{path}#2") == ([200], 2, 0)


def test_dicom_that_is_no_image_is_named(tmp_path):
    save(tmp_path / "rs.dcm", SOPClassUID=uid.RTStructureSetStorage)
    with pytest.raises(InputError, match="RT Structure Set, not an image"):
        read_scan(tmp_path / "rs.dcm")
    index = {"SOPClassUID": uid.MediaStorageDirectoryStorage, "DirectoryRecordSequence": []}
    with pytest.raises(InputError, match=r"DICOMDIR.*name its folder"):
        read_scan(save(tmp_path / "DICOMDIR", **index))


def test_a_manifest_may_choose_a_phase(tmp_path):
    (tmp_path / "ct").mkdir()
    for number in (1, 2):
        for height in range(0, 32, 4):
            add_slices(tmp_path / "ct", [height], number * height, AcquisitionNumber=number)
    (tmp_path / "pairs.csv").write_text("subject,moving,fixed\na,ct#1,ct#2\n")
    pairs, quick = ["--pairs", tmp_path / "pairs.csv"], ["--stop-after", "translation"]
    assert cli("check", *pairs, "--out", tmp_path / "sheet.png") == 0
    assert cli("register", *pairs, *quick, "--out", tmp_path / "o") == 0
    assert read_scan(tmp_path / "o/a/moved.nii.gz").array.max() <= 28
    short = as_flags(TINY | {"train.steps": 3, "evaluation.stop_after": "network"})
    assert cli("train", *pairs, *short, "--run-dir", tmp_path / "run") == 0
