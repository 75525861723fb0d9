import csv
import errno
import os
import stat

import numpy as np
import pandas as pd
import pytest

from auxcore._atomic import atomic_write
from auxcore.cli.writing import write_csv


def test_chunks_follow_one_header(capfd):
    chunks = [
        {"label": np.array(["a", "b,c"]), "p": np.float32([0.1, -2.5])},
        pd.DataFrame({"label": [], "p": []}),
        pd.DataFrame({"label": ["\xe9"], "p": [np.nan]}),
    ]
    assert write_csv(chunks) == 3
    assert capfd.readouterr().out == 'label,p\na,0.1\n"b,c",-2.5\n\xe9,\n'


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_come_back_exactly(tmp_path, dtype):
    values = (np.random.default_rng(0).normal(size=(61, 2)) * np.logspace(-30, 30, 61)[:, None]).astype(dtype)
    write_csv([{"a": values[:, 0], "b": values[:, 1]}], tmp_path / "out.csv")
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "out.csv", dtype, delimiter=",", skiprows=1), values)


def test_text_stays_text(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "\r1", '=A1&",x"', "-1\n=1"]
    harmless = ["-1", "+2.5", "-1e-05", "-", "a=b", 'say "x"', "two\nlines", "a;b", ""]
    write_csv([{"=name": np.array(formulas + harmless, object)}], tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        assert [cell for (cell,) in csv.reader(file)] == ["'" + text for text in ["=name", *formulas]] + harmless


@pytest.mark.parametrize("exists", [True, False])
def test_a_failure_leaves_the_folder_as_it_was(tmp_path, exists):
    path = tmp_path / "out.csv"
    if exists:
        path.write_text("old")
    with pytest.raises(ValueError, match="columns"):
        write_csv([{"a": [1]}, {"b": [2]}], path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"] * exists


def test_a_full_disk_names_the_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "out.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*out\.csv"):
        write_csv([{"a": [1]}], path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_missing_folder_names_the_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"out\.csv"):
        write_csv([{"a": [1]}], tmp_path / "missing" / "out.csv")


def test_links_and_permissions_are_kept(tmp_path):
    real, link, new, plain = (tmp_path / name for name in ("real", "link", "n" * 255, "plain"))
    real.touch(0o600)
    plain.touch()
    link.symlink_to("real")
    for path in (link, new):
        with atomic_write(path) as file:
            file.write(b"new")
    assert link.is_symlink()
    assert real.read_bytes() == new.read_bytes() == b"new"
    assert stat.S_IMODE(real.stat().st_mode) == 0o600
    assert new.stat().st_mode == plain.stat().st_mode


def test_pipes_and_open_files_are_written_in_place(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_csv([{"a": [1]}], pipe)
        assert reader.read() == b"a\n1\n"
    (log := tmp_path / "log").write_text("before\n")
    with open(log, "a") as file:
        write_csv([{"a": [1]}], f"/dev/fd/{file.fileno()}")
    assert log.read_text() == "before\na\n1\n"
