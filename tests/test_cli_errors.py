# ruff: noqa: F401, F811 (pytest finds imported fixtures by name)
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from command_line import QUICK, cli, table, trained

import auxcore

AUXCORE = [sys.executable, "-m", "auxcore"]


def snapshot():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def assert_one_error(result, text, code=1):
    (line,) = (line for line in result.err.splitlines() if not line.startswith("Task: "))
    assert (result.code, result.out) == (code, "")
    assert "error: " in line and text in line


@pytest.fixture
def bad_files(table, trained):
    Path("empty.csv").touch()
    Path("old").write_text("precious")
    table[:0].to_csv("header.csv", index=False)
    table.drop(columns="city").to_csv("narrow.csv", index=False)
    names = [f"row {number}" for number in range(300)]
    table.assign(name=names, same=1, day="2024-01-31", blank=None).to_csv("targets.csv", index=False)
    Path("late.csv").write_text(Path("table.csv").read_text() + "many,Oslo,big,1\n")
    Path("cut.safetensors").write_bytes(Path("model.safetensors").read_bytes()[:-9])
    np.save("three.npy", np.arange(3))
    np.save("matrix.npy", np.ones((3, 2)))
    os.symlink("table.csv", "link.csv")


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("train absent.csv --target y -o old", "absent.csv: No such file"),
        ("train table.csv --target colour -o old", "no column 'colour'"),
        ("train table.csv -o old", "--target NAME"),
        ("train empty.csv --target y -o old", "no rows"),
        ("train header.csv --target kind -o old", "no rows"),
        ("train targets.csv --target name -o old", "identifier"),
        ("train targets.csv --target same -o old", "nothing to learn"),
        ("train targets.csv --target day -o old", "dates"),
        ("train targets.csv --target blank -o old", "empty in every row"),
        ("train table.csv --target kind --task regression -o old", "needs numbers"),
        ("train table.csv --target price --task classification -o old", "fractions"),
        ("train table.csv --labels three.npy -o old", "3 targets"),
        ("train table.csv --target kind --bits 8 -o old", "--bits does not apply"),
        ("train table.csv --target kind --dropout 2 -o old", "rate"),
        ("train table.csv --target kind --set class_weight=3 -o old", "class_weight"),
        ("train table.csv --target kind --set callbacks=3 -o old", "callbacks"),
        ("train table.csv --target price --solver sgd --learning-rate 1e6 -o old", "diverged"),
        ("predict absent table.csv -o old", "absent: No such file"),
        ("predict table.csv model.safetensors -o old", "not an auxcore model"),
        ("predict cut.safetensors table.csv -o old", "damaged"),
        ("predict model.safetensors narrow.csv -o old", "'city'"),
        ("predict model.safetensors late.csv -o old", "line 302"),
        ("predict model.safetensors three.npy -o old", "takes 2"),
        ("predict model.safetensors matrix.npy -o old", "with categories"),
        ("predict model.safetensors table.csv --std -o old", "--std is for regression"),
        ("predict model.safetensors table.csv -o out.parquet", "plain text"),
        ("predict model.safetensors table.csv -o link.csv", "overwrite the input"),
        ("encode model.safetensors table.csv -o ./table.csv", "overwrite the input"),
        ("export model.safetensors --format onnx -o model.safetensors", "overwrite the input"),
        ("export model.safetensors --format c -o old", "must name a folder"),
        ("evaluate model.safetensors table.csv --target price", "the model's classes are"),
        ("evaluate model.safetensors table.csv --target city", "one of the model's inputs"),
        ("evaluate model.safetensors table.csv --labels three.npy", "3 targets"),
    ],
)
def test_bad_input_gives_one_line_and_changes_no_file(cli, bad_files, line, text):
    before = snapshot()
    assert_one_error(cli(line), text)
    assert snapshot() == before


def test_interval_without_held_out_rows_names_the_option(cli, table):
    assert cli("train table.csv --target price -o m --hidden 2 --epochs 1 --no-early-stopping").code == 0
    assert_one_error(cli("predict m table.csv --interval"), "--early-stopping")


@pytest.mark.parametrize("line", ["", "fly", "train table.csv", "predict m d --interval 90", "demo --epochs 0"])
def test_misuse_exits_with_2(cli, line):
    assert_one_error(cli(line), "--help", code=2)


@pytest.mark.parametrize("outputs", ["-o no/m", "-o .", "-o table.csv", "-o m --plot no/p.png", "-o m --plot p.doc"])
def test_outputs_are_checked_before_training(cli, table, monkeypatch, outputs):
    monkeypatch.setattr(auxcore.AuxMLPClassifier, "fit", lambda *_: pytest.fail("training began"))
    assert_one_error(cli(f"train table.csv --target kind {outputs}"), outputs.split()[-1])


@contextmanager
def disk_that_fills_at(n_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("line", [f"train table.csv --target kind {QUICK}", "predict model.safetensors table.csv"])
def test_full_disk_keeps_the_old_file(cli, bad_files, line):
    before = snapshot()
    with disk_that_fills_at(500):
        result = cli(f"{line} -o old")
    assert_one_error(result, "old: File too large")
    assert snapshot() == before


def test_ctrl_c_keeps_the_old_file(cli, bad_files, monkeypatch):
    before = snapshot()
    monkeypatch.setattr(auxcore.AuxMLPClassifier, "predict", lambda *_: signal.raise_signal(signal.SIGINT))
    result = cli("predict model.safetensors table.csv -o old")
    assert (result.code, result.err) == (130, "auxcore: interrupted\n")
    assert snapshot() == before


def test_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*AUXCORE, "info"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_full_standard_output_is_one_error():
    with open("/dev/full", "wb") as full:
        result = subprocess.run([*AUXCORE, "info"], stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"auxcore: error: No space left on device\n")


def test_missing_extra_names_its_install_command(tmp_path):
    code = "import sys; sys.modules.update(matplotlib=None); from auxcore.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "train", "table.csv", "-o", "m", "--plot", "curve.png"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and 'pip install ".[plot]"' in line
