from mdjrs.io.files import staged, write_text


def test_a_killed_process_leftovers_are_cleared_and_a_live_ones_are_not(tmp_path):
    (tmp_path / ".partial-killed").mkdir()
    (tmp_path / ".partial-killed/field.nii.gz").write_text("half")
    (tmp_path / ".partial-killed.lock").touch()
    with staged(tmp_path) as scratch:
        (scratch / "slow.txt").write_text("slow")
        write_text(tmp_path / "quick.txt", "quick")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["quick.txt", "slow.txt"]
