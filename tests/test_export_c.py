"""Exported C, compiled and run. The kernels are compiled once and linked with each model."""

import ctypes
import itertools
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exportable import AWKWARD, QUICK, assert_agree, fitted, numbered_categories, numbers
from sklearn.exceptions import NotFittedError

import auxcore
from auxcore.export import to_c

DRIVER = Path(__file__).parent / "embedding" / "threads.c"
MOST_ROWS = 1000  # as in the driver


def cc(*arguments, cwd, compiler="cc"):
    subprocess.run([compiler, "-Wall", *map(str, arguments)], cwd=cwd, check=True)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    to_c(fitted("network")[0], folder, name="m")
    cc("-c", "-fPIC", *(path for path in folder.glob("*.c") if path.name != "m_model.c"), cwd=folder)
    return sorted(folder.glob("*.o"))


@pytest.fixture
def run(kernels, tmp_path):
    def run(model, X, mode, dtype, outputs):
        """The driver's three buffers, as bytes."""
        to_c(model, tmp_path, name="m")
        assert f"typedef {'double' if dtype == 'f8' else 'float'} m_real" in (tmp_path / "model.h").read_text()
        flags = ["-Wextra", "-Werror", "-std=c11", "-pedantic", f"-D{mode}", "-I.", "-pthread"]
        cc(*flags, DRIVER, "m_model.c", *kernels, "-lm", cwd=tmp_path)
        done = subprocess.run(tmp_path / "a.out", input=X.astype(dtype).tobytes(), capture_output=True, check=True)
        size = 8 * MOST_ROWS * outputs
        return done.stdout[:size], done.stdout[size : 2 * size], done.stdout[2 * size :]

    return run


def like(expected, data, dtype):
    return np.frombuffer(data, dtype, expected.size).reshape(expected.shape)


def as_matrix(model, X):
    return model.encoder_.encode(X) if isinstance(X, pd.DataFrame) else X


@pytest.mark.parametrize("kind", ["network", "classifier", "table classifier", "multilabel", "regressor", "poisson"])
def test_predictions_and_variances_are_pythons(run, kind):
    model, X = fitted(kind)
    network, matrix = getattr(model, "network_", model), as_matrix(model, X)
    expected = getattr(model, "predict_proba", model.predict)(X)
    out, variance, _ = run(model, matrix, "PREDICT", "f4", network.widths[-1])
    assert_agree(like(expected, out, "f4"), expected)

    ratio = network.variance_ratio()
    assert ratio is not None or kind not in ("network", "regressor")
    squares = network.activations(matrix) ** 2 * (0 if ratio is None else ratio)
    closed_form = squares @ network.get_weights(expected=True)[-1][0] ** 2
    if kind == "regressor":
        closed_form *= model.target_scaler_.scale**2
    np.testing.assert_allclose(like(closed_form, variance, "f4"), closed_form, rtol=1e-4)


def test_timestamps_go_in_and_out_as_doubles(run):
    model, X = fitted("timestamps")
    expected = model.predict(X)
    assert_agree(like(expected, run(model, X, "PREDICT", "f8", 1)[0], "f8") - 1.7e9, expected - 1.7e9)


@pytest.mark.parametrize("kind", ["autoencoder", "table autoencoder"])
def test_autoencoder(run, kind):
    model, X = fitted(kind)
    out, errors, codes = run(model, as_matrix(model, X), "RECONSTRUCT", "f4", X.shape[1])
    restored = as_matrix(
        model, model.reconstruct(X) if kind == "autoencoder" else pd.DataFrame(model.reconstruct(X), columns=X.columns)
    )
    assert_agree(like(restored, out, "f4")[:, :4], restored[:, :4])  # The table's last column is identifiers.
    assert_agree(np.frombuffer(errors, "f8", len(X)), model.reconstruction_error(X))
    assert_agree(like(model.transform(X), codes, "f4"), model.transform(X))


def test_hasher(run):
    model, X = fitted("hasher")
    hashes, _, codes = run(model, X, "HASH", "f4", 2)
    np.testing.assert_array_equal(like(model.transform(X), hashes, "u1"), model.transform(X))
    assert_agree(like(model.real_codes(X), codes, "f4"), model.real_codes(X))


def test_infinity_gives_a_status(run):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run(fitted("regressor")[0], np.full((3, 5), np.inf), "PREDICT", "f4", 2)
    assert failure.value.returncode == 1  # AUX_INPUT_NOT_FINITE


def test_text_stays_text(kernels, tmp_path):
    model, X = fitted("table classifier")
    to_c(model, tmp_path, name="m")
    cc("-Werror", "-trigraphs", "-shared", "-fPIC", "m_model.c", *kernels, "-lm", "-o", "m.so", cwd=tmp_path)
    library = ctypes.CDLL(tmp_path / "m.so")

    def texts(name):
        pointers = ctypes.pointer(ctypes.c_char_p.in_dll(library, name))
        return [text.decode() for text in itertools.takewhile(lambda text: text is not None, pointers)]

    assert texts("m_column_names") == list(X.columns)
    assert texts("m_labels") == sorted(AWKWARD)
    library.m_category.restype = ctypes.c_float
    for column in 1, 3, 4:
        cells = [None if pd.isna(cell) else cell.encode() for cell in X.iloc[:, column]]
        np.testing.assert_array_equal([library.m_category(column, c) for c in cells], as_matrix(model, X)[:, column])


def test_a_whole_number_finds_its_category_with_or_without_a_point(kernels, tmp_path):
    model, texts, X = numbered_categories()
    to_c(model, tmp_path, name="m")
    cc("-shared", "-fPIC", "m_model.c", *kernels, "-lm", "-o", "m.so", cwd=tmp_path)
    category = ctypes.CDLL(tmp_path / "m.so").m_category
    category.restype = ctypes.c_float
    assert [category(0, text.encode()) for text in texts] == as_matrix(model, X)[:, 0].tolist()


def test_two_models_share_a_program_and_the_example_runs(kernels, tmp_path):
    """The second is compiled by Clang, where there is one."""
    (first, X), second = fitted("regressor"), fitted("multilabel")[0]
    to_c(first, tmp_path / "m")
    assert to_c(second, tmp_path / "2nd * model") == "model_2nd_model"
    folder = tmp_path / "2nd * model"
    cc("-c", *folder.glob("*.c"), cwd=folder, compiler=shutil.which("clang") or "cc")
    (tmp_path / "both.c").write_text('#include "m/model.h"\n#include "2nd * model/model.h"\n')
    rows = "\n".join(", ".join(map(str, row)) for row in X)
    for example, expected in (tmp_path / "m", first.predict(X)), (folder, second.predict_proba(X)):
        cc(example / "example/main.c", "both.c", "m/m_model.c", *kernels, *folder.glob("*.o"), "-lm", cwd=tmp_path)
        done = subprocess.run(tmp_path / "a.out", input=rows, text=True, capture_output=True, check=True)
        assert_agree(np.loadtxt(done.stdout.splitlines(), delimiter=","), expected)


@pytest.fixture(scope="module")
def example(kernels, tmp_path_factory):
    """A model of three columns, and a function that gives text to its example program."""
    folder = tmp_path_factory.mktemp("example")
    model = auxcore.AuxMLPRegressor(4, max_iter=1, random_state=0).fit(np.eye(3), [1, 2, 3])
    to_c(model, folder, name="m")
    cc("-Wextra", "-Werror", "example/main.c", "m_model.c", *kernels, "-lm", cwd=folder)
    return model, lambda text: subprocess.run(folder / "a.out", input=text, text=True, capture_output=True)


def test_the_example_takes_exactly_one_row_from_each_line(example):
    model, run = example
    good = run("1,2,3\r\n\n 1 2\t3 \n1 , 2, 3,\n1,nan,3")
    assert good.returncode == 0
    assert_agree(np.loadtxt(good.stdout.splitlines()), model.predict([[1, 2, 3]] * 3 + [[1, np.nan, 3]]))
    for line in "1,2", "1,2,", "1,2,3,4", "1,,3", "1,,2,3", "1-2,3", "1;2;3", "a,b,c", "1,inf,3":
        bad = run("1,2,3\n" + f"{line}\n" * 3)
        assert (bad.returncode, len(bad.stdout.splitlines())) == (1, 1), line
        assert bad.stderr.startswith("Line 2:")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_example_counts_each_line_end_once(example, end):
    model, run = example
    rows = f"1,2,3{end}{end}4,5,6 {end}"
    good, bad = run(rows), run(f"{rows}1,2{end}3{end}")
    assert good.returncode == 0, good.stderr
    assert_agree(np.loadtxt(good.stdout.splitlines()), model.predict([[1, 2, 3], [4, 5, 6]]))
    assert bad.returncode == 1 and bad.stderr.startswith("Line 4:")


@pytest.mark.parametrize("last", ["1,2", "1,2,", "1 2 "])
def test_the_example_refuses_a_short_last_row_without_a_line_end(example, last):
    _, run = example
    bad = run(f"1,2,3\n{last}")
    assert (bad.returncode, len(bad.stdout.splitlines())) == (1, 1)
    assert bad.stderr.startswith("Line 2:")


@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-ffinite-math-only"])
def test_flags_that_hide_nan_are_refused(tmp_path, flag, capfd):
    to_c(fitted("network")[0], tmp_path, name="m")
    with pytest.raises(subprocess.CalledProcessError):
        cc(flag, "-fsyntax-only", "m_model.c", cwd=tmp_path)
    assert "must be able to recognise NaN" in capfd.readouterr().err


def test_the_kernels_are_the_packages_own(tmp_path):
    to_c(fitted("network")[0], tmp_path)
    sources = contents(Path(auxcore.get_include()))
    assert "auxcore.h" in sources
    assert sources.items() <= contents(tmp_path / "runtime").items()


def test_exporting_again_replaces_only_its_own_files(tmp_path):
    to_c(fitted("network")[0], tmp_path / "out", name="old")
    (tmp_path / "out/main.c").write_text("mine")
    to_c(fitted("hasher")[0], tmp_path / "out", name="new")
    to_c(fitted("hasher")[0], tmp_path / "fresh", name="new")
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh") | {"main.c": b"mine"}


@pytest.mark.parametrize("exported_before", [False, True])
def test_a_users_file_is_never_overwritten(tmp_path, exported_before):
    if exported_before:
        to_c(fitted("network")[0], tmp_path)
    (tmp_path / "model.h").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=r"model\.h"):
        to_c(fitted("hasher")[0], tmp_path)
    with pytest.raises(NotADirectoryError):
        to_c(fitted("hasher")[0], tmp_path / "model.h")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("method", ["open", "rename"])
def test_a_failure_changes_nothing(tmp_path, monkeypatch, method):
    to_c(fitted("network")[0], tmp_path / "old")
    before, original = contents(tmp_path), getattr(Path, method)

    def full_disk(path, *arguments, **options):
        if "new" in path.parts[-2:] and path.name in ("new", "README.md"):
            raise OSError(28, os.strerror(28))
        return original(path, *arguments, **options)

    monkeypatch.setattr(Path, method, full_disk)
    for name in "old", "absent":
        with pytest.raises(OSError, match=f"No space.*{name}"):
            to_c(fitted("hasher")[0], tmp_path / name)
    assert contents(tmp_path) == before
    assert os.listdir(tmp_path) == ["old"]


def test_refusals_name_their_cause(tmp_path):
    X = pd.DataFrame({"size": numbers()[:, 0], "sold on": pd.date_range("2020-01-01", periods=len(numbers()))})
    labels = np.where(X["size"] > 0, "a\0b", "c")
    network = fitted("network")[0]
    for model, options, error, cause in [
        (auxcore.AuxMLPRegressor(**QUICK).fit(X, X["size"]), {}, ValueError, "sold on"),
        (auxcore.AuxMLPClassifier(**QUICK).fit(numbers(), labels), {}, ValueError, "label .*NUL"),
        (auxcore.AuxMLPClassifier(), {}, NotFittedError, "not fitted"),
        ("model.safetensors", {}, TypeError, "not str"),
        (network, {"name": "a;b"}, ValueError, "identifier"),
        (network, {"name": "aux"}, ValueError, "aux_"),
        (network, {"dtype": np.int8}, ValueError, "dtype"),
    ]:
        with pytest.raises(error, match=cause):
            to_c(model, tmp_path / "out", **options)
    assert not os.listdir(tmp_path)
