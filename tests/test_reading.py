import dataclasses
import gzip
import io
import json
import os
import struct
import threading

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from auxcore.cli.reading import Conventions, read, read_targets, stream

TABLE = """size,town,code,seen,label
1.5,"Oslo, N",007,2024-01-31,yes
NA,Bern,012,2024-02-01,no
-1234.25,,100,,yes
"""
ROWS = TABLE.splitlines()
SEMICOLONS = TABLE.replace(",", ";").replace("Oslo;", "Oslo,")
NUMBER = {"x": "number"}


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def streamed(path, **arguments):
    return pd.concat([chunk.X for chunk in stream(path, **arguments)])


def cells(column):
    return [None if pd.isna(value) else value for value in column]


def refusal(call, *arguments, **keywords):
    with pytest.raises(ValueError, match=r"\A[^\n]+\Z") as caught:
        call(*arguments, **keywords)
    return str(caught.value)


VARIANTS = {
    "as is": TABLE,
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "bars": SEMICOLONS.replace(";", "|"),
    "bom": "\ufeff" + TABLE,
    "crlf": TABLE.replace("\n", "\r\n"),
    "cr": TABLE.replace("\n", "\r"),
    "title": "Survey\n" + TABLE,
    "title, bom and crlf": "\ufeff" + ("\nSurvey, 2024\n\n\n" + TABLE).replace("\n", "\r\n"),
    "spreadsheet title": "Survey,,,,\n,,,,\n" + TABLE,
    "title with a year and a date": "Survey,2024,,,\nSaved,2024-01-31,,,\n,,,,\n" + TABLE,
    "title of two lines": '"Survey\nof towns",,,,\n' + TABLE,
    "comments": "# made: today\n# by: a, b\n" + TABLE,
    "commented header": "# " + TABLE,
    "group names": "Facts,,,More,\n" + TABLE,
    "sep line": "sep=;\n" + SEMICOLONS,
    "empty rows": "\n\n".join(ROWS) + "\n,,,,\n\n",
    "row of spaces": "\n   \n".join(ROWS),
    "padding": SEMICOLONS.replace(";", " ; "),
    "last separator": TABLE.replace("\n", ",\n"),
    "last separator on data only": ROWS[0] + "\n" + ",\n".join(ROWS[1:]) + ",\n",
    "row numbers": "".join(f"{number},{row}\n" for number, row in zip(["", 0, 1, 2], ROWS, strict=True)),
    "other NA": TABLE.replace("NA", "#N/A").replace(",,100,,", ",?,100,null,"),
    "decimal commas": SEMICOLONS.replace("1.5", "1,5").replace("1234.25", "1.234,25"),
    "thousands": TABLE.replace("-1234.25", '"(1,234.25)"'),
    "day first": TABLE.replace("2024-01-31", "31.01.2024").replace("2024-02-01", "01.02.2024"),
    "month first": TABLE.replace("2024-01-31", "1/31/24").replace("2024-02-01", "2/1/24"),
    "month names": TABLE.replace("2024-01-31", "31-Jan-24").replace("2024-02-01", '"February 1st, 2024"'),
    "label case": TABLE.replace(",,yes", ",,YES"),
    "gzip": gzip.compress(TABLE.encode(), mtime=0),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_ordinary_variants_read_alike(save, variant):
    data = read(save(TABLE), target="label")
    path = save(VARIANTS[variant])
    again = read(path, target=" Label")
    assert again.kinds == {"size": "number", "town": "category", "code": "category", "seen": "date"}
    assert list(again.y) == ["yes", "no", "yes"]
    for X in (again.X, streamed(path, kinds=data.kinds, trained=data.conventions, chunk_rows=2)):
        assert {name: cells(X[name]) for name in X} == {
            "size": [1.5, None, -1234.25],
            "town": ["Oslo, N", "Bern", None],
            "code": ["007", "012", "100"],
            "seen": [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-02-01"), None],
        }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("T,2,8\nI,5,12\n", {"column1": ["T", "I"], "column2": [2, 5], "column3": [8, 12]}),
        ("T,2,8\n", {"column1": ["T"], "column2": [2], "column3": [8]}),
        (
            "Title, 2024\n\n" + "T,2,8,3,5\n" * 2,
            {f"column{at}": [it] * 2 for at, it in enumerate(["T", 2, 8, 3, 5], 1)},
        ),
        ("Title\nT,2,8\n", {"column1": ["T"], "column2": [2], "column3": [8]}),
        ("T,,\nI,5,12\n", {"column1": ["T", "I"], "column2": [None, 5], "column3": [None, 12]}),
        ("e,x\np,x\ne,b\n", {"column1": ["e", "p", "e"], "column2": ["x", "x", "b"]}),
        ("a,b\np,x\ne,x\n", {"a": ["p", "e"], "b": ["x", "x"]}),
        ("  1.5  2\n 10.0  3 \n", {"column1": [1.5, 10], "column2": [2, 3]}),
        ("1,5;2,5\n3,5;4\n", {"column1": [1.5, 3.5], "column2": [2.5, 4]}),
        ("0,1,2\n0.5,1.5,1\n2.5,0.1,1\n", {"0": [0.5, 2.5], "1": [1.5, 0.1], "2": [1, 1]}),
        ("#1,,5\n#2,3,7\n", {"column1": ["#1", "#2"], "column2": [None, 3], "column3": [5, 7]}),
        (",t\n0,a\n1,b\n", {"t": ["a", "b"]}),
        ("town\nNew York\nSan Jose\n", {"town": ["New York", "San Jose"]}),
        ("town\nOslo\nBern\n", {"town": ["Oslo", "Bern"]}),
        ("Title\n\nx\n1\n2\n", {"x": [1, 2]}),
        ('x\n1\n""\n\n2\n', {"x": [1, None, 2]}),
        ("#,x\n1,5\n2,7\n", {"#": [1, 2], "x": [5, 7]}),
        ("c,x\n#f00,5\n#0f0,7\n", {"c": ["#f00", "#0f0"], "x": [5, 7]}),
        ('x,t\n1,"a\nb, ""c"""\n2,5" disk\n', {"x": [1, 2], "t": ['a\nb, "c"', '5" disk']}),
        ("x,y\n1.234,1\n2.345,2\n", {"x": [1.234, 2.345], "y": [1, 2]}),
        ("x;y\n1.234;0,5\n2.345;2\n", {"x": [1234, 2345], "y": [0.5, 2]}),
        ("x,t\n1,None\nNone,Na\n", {"x": [1, None], "t": ["None", "Na"]}),
        ("x,t\n1,e\u0301\n2,\xe9\n", {"x": [1, 2], "t": ["\xe9", "\xe9"]}),
        ("doors\n" + "2\n4\n5more\n" * 3, {"doors": ["2", "4", "5more"] * 3}),
    ],
)
def test_layouts(save, text, expected):
    X = read(save(text)).X
    assert {name: cells(X[name]) for name in X} == expected


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-03-13T10:00:00+02:00", "2024-03-13 08:00"),
        ("2024/3/13 9:05", "2024-03-13 09:05"),
        ("3/13/2024 1:05 PM", "2024-03-13 13:05"),
        ("3/13/2024 12:05 AM", "2024-03-13 00:05"),
        ("3/13/2024 12:05:01 pm", "2024-03-13 12:05:01"),
        ("13 Sept 1999 10:00 -0100", "1999-09-13 11:00"),
        ("13OCT2024", "2024-10-13"),
        ("2024-03-13 10:00:00.5 UTC", "2024-03-13 10:00:00.5"),
    ],
)
def test_date_spellings(save, cell, expected):
    assert list(read(save(f"d,x\n{cell},1\n")).X["d"]) == [pd.Timestamp(expected)]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("", ["no rows"]),
        ("a,b\n\n", ["no rows"]),
        ("a,b\n1,2\n\n3,4,5\n6,7\n", ["line 4", "3 cell"]),
        ("a,b\n1,2\n3,4,5\n6,7,8\n", ["line 3", "3 cell"]),
        ("a,b,c\n1,2,3\n4,5\n", ["line 3", "2 cell"]),
        ("a,b,c\n1,2\n4,5\n", ["line 2", "2 cell"]),
        ("x\n1,5\n2,5\n", ["line 2", "2 cell"]),
        ("a;b\n1\n2\n", ["line 2", "1 cell"]),
        ('a,b\n1,"x\n2,y\n3,z\n', ["line 2", "quote"]),
        ("a, A\n1,2\n", ["columns 1 and 2", "rename"]),
        ("a,b\n1.5,2\noops,3\n2,4\n", ["line 3", "'a'", "'oops'", "--category"]),
        ("a,b\n1,2\ninf,3\n", ["line 3", "finite"]),
        ("a,b\n1,2\n10\xb2,3\n5,6\n", ["line 3", "number"]),
        ("a,b\n$1.50,2\n$2,3\n", ["line 2", "'$1.50'"]),
        ("a,b\n1.5 kg,2\n2 kg,3\n", ["line 2", "'1.5 kg'"]),
        ("a,b\n1,2\na,b\n3,4\n", ["line 3"]),
        ("a,b\n-,-\n1,2\n", ["line 2", "units"]),
        ('a,b\n5,1\n"1,234",2\n', ["line 3", "'1,234'", "--decimal"]),
        ("a;b\n1.234;2\n", ["line 2", "--decimal"]),
        ("a\tb\n880\t1\n1.350\t2\n", ["line 3", "--decimal"]),
        ("a;b\n1.5;1\n2.5;1\n1,5;2\n", ["line 4", "decimal mark"]),
        ("d,b\n01/01/2024,1\n01/02/2024,2\n", ["line 3", "--date-order dmy or mdy"]),
        ("d,b\n24/01/31,1\n", ["--date-order dmy or ymd"]),
        ("d,b\n13/01/2024,1\n01/13/2024,2\n", ["line 3", "order of day and month"]),
        ("d,b\n2024-01-01,1\n2024-02-30,2\n", ["line 3", "not a date"]),
        ("t,x\na,1\nb,2\nTotal,3\n", ["line 4", "totals"]),
        ("t,x\na,1\nb,2\nTotal,3\nSource: a survey,\n", ["line 4", "totals"]),
        ("t,x\na,1\nb,2\nMean,1.5\nTotal,3\n", ["line 5", "totals"]),
        ("a,b,c\n" + "1,2,4\n" * 20 + "20,40,80\n1,2,4\n", ["line 22", "totals"]),
        ("a,b\n" + "".join(f"{n}%,1\n" for n in range(50)), ["line 2", "leave only numbers"]),
        ("0,1\n0.5,1.5\n2.5,0.1\n", ["line 1", "--header"]),
        ("a,b,c\n" + "1,2,4\n" * 20 + "20,40,80\n", ["line 22", "totals"]),
        ("land,2019,2020\nfr,5,3\nde,8,1\n", ["line 1", "--header"]),
        ("a,b\n\xe9,1\n".encode("latin-1"), ["UTF-8"]),
        ("a,b\n1,2\n".encode("utf-16"), ["UTF-8"]),
        (gzip.compress(TABLE.encode(), mtime=0)[:-12], ["ended"]),
        (b"\x93NUMPY\x01\0\x0c\0{'shape': (3", ["damaged"]),
        (b"PAR1 and no more", ["arquet"]),
        (b"PK\x03\x04 and no more", ["zip"]),
        (b"\0\0\x08\x01\0\0\0\x05ab", ["idx header"]),
    ],
)
def test_doubtful_files_are_refused_in_one_line(save, text, parts):
    path = save(text)
    for message in (refusal(read, path), refusal(streamed, path, chunk_rows=1)):
        assert all(part in message for part in [str(path), *parts]), message


def test_a_category_named_total_is_no_row_of_totals(save):
    assert len(read(save("cover,x\ntotal,1\nnone,2\ntotal,3\nnone,5\n")).X) == 4


def test_options_settle_doubts(save):
    path = save("x;d;n\n1.234;01/02/2024;oops\n5;01/02/2024;2\n")
    data = read(path, categories=["N"], options=Conventions(decimal=",", date_order="mdy"))
    assert list(data.X.iloc[0]) == [1234, pd.Timestamp("2024-01-02"), "oops"]
    assert list(read(save("land,2019,2020\nfr,5,3\n"), options=Conventions(header=True)).X) == ["land", "2019", "2020"]
    assert read(save("a:b\n1:2\n"), options=Conventions(separator=":")).X.shape == (1, 2)
    assert "--decimal" in refusal(Conventions, decimal="comma")


def test_one_row_is_read_as_in_training(save):
    data = read(save("x;d;code;y\n1,5;31/01/2024;A1;0\n2;01/01/2024;007;1\n"), target="y")
    assert data.y.dtype == np.int64
    trained = Conventions(**json.loads(json.dumps(dataclasses.asdict(data.conventions))))
    X = streamed(save("CODE;other;d;x\n12;?;01/02/2024;1.234\n"), kinds=data.kinds, trained=trained)
    assert X.iloc[0].to_dict() == {"x": 1234, "d": pd.Timestamp("2024-02-01"), "code": "12"}
    X = streamed(save("x,d,code\n1.234,02/13/2024,\n"), kinds=data.kinds, trained=trained)
    assert cells(X.iloc[0]) == [1.234, pd.Timestamp("2024-02-13"), None]
    assert "'code'" in refusal(streamed, save("x,d\n1,\n"), kinds=data.kinds)


def test_file_without_header_may_lack_its_label(save):
    data = read(save("T,2,8\nI,5,12\n"), target="1")
    model = {"kinds": data.kinds, "trained": data.conventions}
    for text in ("D,4,11\n", "4,11\n", "D,4,11,\n", ",4,11\n", "column3,column2\n11,4\n"):
        assert streamed(save(text), **model).iloc[0].to_dict() == {"column2": 4, "column3": 11}
    assert "4 columns" in refusal(streamed, save("1,D,4,11\n"), **model)
    assert "empty cell" in refusal(streamed, save("4,11,\n"), **model)


def test_labels_that_differ_in_case(save):
    path = save("y,x\nA,1\nA,2\na,4\n")
    assert "line 4" in refusal(read, path, target="y")
    assert list(read(path, target="y", categories=["y"]).y) == ["A", "A", "a"]
    assert "'x'" in refusal(read, path, target="z")


LONG = 150_000  # several of Arrow's blocks, and several chunks


@pytest.mark.parametrize("late", ["oops,a", "1,a,b", "1", '1,"a\n2,b', '"1,5",a'])
def test_late_faults_are_found(save, late):
    path = save("x,t\n" + "1.5,some text\n" * LONG + late + "\n3,c\n")
    assert f"line {LONG + 2}" in refusal(streamed, path, kinds=NUMBER)
    assert f"line {LONG + 2}" in refusal(read, path)


def test_late_evidence_decides_early_rows(save):
    path = save("x;d\n" + "1.234;01/02/2024\n" * LONG + "0,5;01/13/2024\n")
    trained = Conventions(decimal=".", date_order="dmy")
    first = next(stream(path, kinds={"x": "number", "d": "date"}, trained=trained))
    assert list(first.X.iloc[0]) == [1234, pd.Timestamp("2024-01-02")]


def test_rows_keep_their_order_when_the_careful_reader_takes_over(save):
    rows = [f"{number},text" if number % 1000 else f",\n\n{number},text" for number in range(LONG)]
    rows[100_001] = '100001, "a,\nb"'
    chunks = list(stream(save("x,t\n" + "\n".join(rows)), chunk_rows=10_000))
    assert max(len(chunk.X) for chunk in chunks) == 10_000
    X = pd.concat([chunk.X for chunk in chunks])
    np.testing.assert_array_equal(X["x"], np.insert(np.arange(LONG, dtype=float), range(0, LONG, 1000), np.nan))
    assert X["t"][X["x"] == 100_001].tolist() == ["a,\nb"]
    np.testing.assert_array_equal(read(save("x,t\n" + "\n".join(rows))).X["x"], np.arange(LONG))


@pytest.mark.parametrize("name", ['it\'s "a" *.csv', "[ab]?.csv", "s3:x.csv", "~.csv"])
def test_file_names_are_only_names(save, tmp_path, monkeypatch, name):
    save("x\n9\n", "a1.csv")
    monkeypatch.chdir(tmp_path)
    assert "No such file" in refusal(read, name)
    save("x\n1\n", name)
    assert list(read(name).X["x"]) == [1]


def test_pipes_and_standard_input(tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[TABLE], daemon=True).start()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TABLE.encode())))
    assert read(pipe).X.shape == read("-").X.shape == (3, 5)
    assert "directory" in refusal(read, tmp_path)


def test_parquet(save, tmp_path):
    data = read(save(TABLE), target="label")
    path = tmp_path / "[t]*.parquet"
    frame = data.X.astype({"town": "category"}).assign(label=data.y).set_axis([5, 3, 9])
    frame.to_parquet(path)
    pd.testing.assert_frame_equal(read(path, target="label").X, data.X)
    pd.testing.assert_frame_equal(streamed(path, kinds=data.kinds, chunk_rows=2), data.X)
    pd.DataFrame({"code": [7], "x": ["2.5"], "flag": [True], "bad": ["oops"], "list": [[1]]}).to_parquet(path)
    kinds = {"x": "number", "code": "category", "flag": "category"}
    assert list(streamed(path, kinds=kinds).iloc[0]) == [2.5, "7", "true"]
    assert "row 1, column 'bad'" in refusal(streamed, path, kinds={"bad": "number"})
    assert "'list'" in refusal(read, path)
    frame[:0].to_parquet(path)
    assert "no rows" in refusal(read, path)


MATRIX = np.array([[1, 0, 2, 0], [0, 0, 0, 0], [0, 3, 0, 4], [5, 0, 0, 0], [0, 0, 6, 0]], np.float32)
LABELS = np.array([0, 1, 1, 0, 2])
IDX = struct.pack(">4B3I", 0, 0, 0x0B, 3, 5, 2, 2) + MATRIX.astype(">i2").tobytes()
WRITERS = {
    "npy": lambda file: np.save(file, MATRIX),
    "fortran npy": lambda file: np.save(file, np.asfortranarray(MATRIX.reshape(5, 2, 2))),
    "npz": lambda file: np.savez(file, anything=MATRIX),
    "npz with y": lambda file: np.savez_compressed(file, y=LABELS, X=MATRIX, extra=[1]),
    "csr": lambda file: sparse.save_npz(file, sparse.csr_matrix(MATRIX)),
    "csc": lambda file: sparse.save_npz(file, sparse.csc_matrix(MATRIX)),
    "coo": lambda file: sparse.save_npz(file, sparse.coo_array(MATRIX)),
    "idx": lambda file: file.write(IDX),
    "svmlight from 0 with y": lambda file: dump_svmlight_file(MATRIX, LABELS, file, comment="made here"),
    "svmlight from 1 with y": lambda file: dump_svmlight_file(MATRIX, LABELS, file, zero_based=False),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", WRITERS)
def test_matrices(save, form, pack):
    WRITERS[form](file := io.BytesIO())
    path = save(pack(file.getvalue()), "data")
    for chunks, sizes in (([read(path)], [5]), (list(stream(path, chunk_rows=2)), [2, 2, 1])):
        assert [chunk.X.shape[0] for chunk in chunks] == sizes
        assert sparse.issparse(chunks[0].X) == form.startswith(("c", "svm"))
        np.testing.assert_array_equal(np.vstack([sparse.csr_matrix(chunk.X).toarray() for chunk in chunks]), MATRIX)
        if form.endswith("with y"):
            np.testing.assert_array_equal(np.concatenate([chunk.y for chunk in chunks]), LABELS)
        else:
            assert chunks[0].y is None


def test_targets_in_a_file_of_their_own(save, tmp_path):
    assert read_targets(save(struct.pack(">4BI3B", 0, 0, 8, 1, 3, 7, 2, 1), "labels")).tolist() == [7, 2, 1]
    np.save(tmp_path / "y.npy", ["cat", "dog"])
    assert read_targets(tmp_path / "y.npy").tolist() == ["cat", "dog"]
    assert read_targets(save("cat\ndog\ncat\n")).tolist() == ["cat", "dog", "cat"]


@pytest.mark.parametrize(
    ("arrays", "part"),
    [
        ({"x_train": MATRIX, "x_test": MATRIX}, "'x_test'"),
        ({"X": MATRIX, "y": LABELS[:2]}, "one target per row"),
        ({"X": np.array([{}])}, "Python objects"),
        ({"X": np.array([["a"]])}, "real numbers"),
        ({"X": MATRIX[:0]}, "no rows"),
        ({"format": "csr", "shape": [1, 2], "data": [1.0], "indices": [9], "indptr": [0, 1]}, "indices"),
    ],
)
def test_bad_arrays(tmp_path, arrays, part):
    np.savez(tmp_path / "bad.npz", **arrays)
    assert part in refusal(read, tmp_path / "bad.npz")


def test_svmlight_keeps_the_training_files_features(save):
    trained = read(save("1 0:1 3:1\n", "a.svm")).conventions
    (chunk,) = stream(save("0 1:5 9:1\n", "b.svm"), trained=trained)
    assert chunk.X.toarray().tolist() == [[0, 5, 0, 0]]
    assert "ignored" in chunk.notes[0]
    assert "--first-index" in refusal(list, stream(save("0 1:5\n", "b.svm"), trained=Conventions(n_columns=4)))
    assert "--first-index" in refusal(list, stream(save("0 0:5\n", "b.svm"), trained=Conventions(first_index=1)))
    assert "line 3" in refusal(read, save("1 1:1\n\n1 2:x\n1 1:1\n", "c.svm"))
    assert "no rows" in refusal(read, save("# nothing\n", "d.svm"))


@pytest.mark.parametrize("title", ["Sales, 2024", "Sales, by town", "Sales, costs, tax, and, more"])
@pytest.mark.parametrize("n_rows", [1, 5])
def test_a_title_with_a_comma_above_bare_rows_is_named(save, title, n_rows):
    rows = "1.5,2,3,4\n" * n_rows
    message = refusal(read, save(f"{title}\n{rows}"))
    assert "line 1, 'Sales," in message
    assert "title" in message
    assert read(save(f"#{title}\n{rows}")).X.shape == (n_rows, 4)
