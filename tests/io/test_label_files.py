import nibabel
import numpy as np
import pytest

from mdjrs.errors import InputError
from mdjrs.io.images import read_scan


@pytest.mark.parametrize("ids", [[0, 1, 2, 3, 4], [0, 1, 5, 50, 117]])
def test_ids_that_nibabel_scaled_are_whole_again(tmp_path, ids):
    array = np.resize(ids, (5, 6, 7))
    image = nibabel.Nifti1Image(array.astype(float), np.eye(4))
    image.set_data_dtype(np.uint8)
    nibabel.save(image, tmp_path / "a.nii")
    assert np.abs(nibabel.load(tmp_path / "a.nii").get_fdata() - array).max() > 0.003
    assert np.array_equal(read_scan(tmp_path / "a.nii", labels=True).array, array.T)


@pytest.mark.parametrize("values", [[0, 0.5, 1], [0, 0.02, 0.98, 1], [0, 0.8]])
def test_probabilities_are_not_ids(tmp_path, values):
    nibabel.save(nibabel.Nifti1Image(np.resize(values, (4, 4, 4)), np.eye(4)), tmp_path / "a.nii")
    with pytest.raises(InputError, match="fractions"):
        read_scan(tmp_path / "a.nii", labels=True)


def save_segments(path, segments):
    """Each is (name, layer, value, box) in a volume of 4 x 6 x 8."""
    layers = np.zeros((4, 6, 8, 1 + max(layer for _, layer, _, _ in segments)), np.uint8)
    header = (
        "NRRD0004\ntype: uint8\ndimension: 4\nspace: left-posterior-superior\nencoding: raw\n"
        f"sizes: {layers.shape[3]} 8 6 4\nkinds: list domain domain domain\n"
        "space directions: none (1,0,0) (0,1,0) (0,0,2)\nspace origin: (3,4,5)\n"
    )
    for n, (name, layer, value, box) in enumerate(segments):
        layers[..., layer][box] = value
        fields = {"ID": f"s{n}", "Name": name, "Layer": layer, "LabelValue": value}
        header += "".join(f"Segment{n}_{key}:={text}\n" for key, text in fields.items())
    path.write_bytes(f"{header}\n".encode() + layers.tobytes())
    return path


@pytest.mark.parametrize(("values", "ids"), [((1, 1), (1, 2)), ((9, 4), (9, 4))])
def test_a_lesion_in_another_layer_than_its_organ_survives(tmp_path, caplog, values, ids):
    lesion, liver = ("lesion", 0, values[0], np.s_[1, :2]), ("liver", 1, values[1], np.s_[:3])
    scan = read_scan(save_segments(tmp_path / "a.seg.nrrd", [lesion, liver]), labels=True)
    assert [(scan.array == i).sum() for i in ids] == [16, 3 * 48 - 16]
    assert f"{ids[0]} is lesion, {ids[1]} is liver" in caplog.text


def test_many_layers_are_not_a_series(tmp_path):
    path = save_segments(tmp_path / "a.seg.nrrd", [(n, n, 1, np.s_[:, n]) for n in range(6)])
    assert read_scan(path, labels=True).array[0, :, 0].tolist() == [1, 2, 3, 4, 5, 6]


def test_a_segment_that_would_vanish_is_refused(tmp_path):
    lobes = [("left", 0, 1, np.s_[:2]), ("right", 0, 2, np.s_[2:]), ("lung", 1, 1, np.s_[:])]
    with pytest.raises(InputError, match="layers cover all of 'lung'"):
        read_scan(save_segments(tmp_path / "a.seg.nrrd", lobes), labels=True)
