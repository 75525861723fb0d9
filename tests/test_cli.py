# ruff: noqa: F401, F811 (pytest finds imported fixtures by name)
import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import QUICK, cli, table, trained
from scipy import sparse
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file

import auxcore
from auxcore._core import runtime
from auxcore.cli import COMMANDS, models


def test_defaults_need_no_other_flag(cli, table):
    training = cli("train table.csv --target kind --output model.safetensors")
    assert "Task: classification" in training.err
    table.drop(columns="kind").iloc[:, ::-1].assign(extra="x").to_csv("new.csv", index=False)
    result = cli("predict model.safetensors new.csv")
    assert result.err == ""
    assert list(result.table) == ["prediction"]
    assert (result.table.prediction == table.kind).mean() > 0.95


def test_classifier_agrees_with_python(cli, table, trained):
    model = auxcore.load("model.safetensors")
    probabilities, labels = model.predict_proba(table), model.predict(table)
    written = cli("predict model.safetensors table.csv --probabilities").table
    assert list(written) == ["prediction", "probability_big", "probability_small"]
    np.testing.assert_allclose(written.iloc[:, 1:], probabilities, rtol=1e-6)
    lines = cli("predict model.safetensors table.csv --json").out.splitlines()
    assert [json.loads(line) for line in lines] == [{"prediction": label} for label in labels]
    np.testing.assert_allclose(cli("encode model.safetensors table.csv").table, model.transform(table), rtol=1e-6)
    scores = cli("evaluate model.safetensors table.csv --json").json
    assert scores["accuracy"] == metrics.accuracy_score(table.kind, labels)
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(table.kind, labels))
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(table.kind, probabilities), rel=1e-4)
    assert scores["roc_auc"] == pytest.approx(metrics.roc_auc_score(table.kind, probabilities[:, 1]))


def test_regressor_agrees_with_python(cli, table):
    assert cli(f"train table.csv --target price -o m --json --early-stopping {QUICK}").json["task"] == "regression"
    model = auxcore.load("m")
    (mean, std), (lower, upper) = model.predict(table, return_std=True), model.predict_interval(table, coverage=0.8)
    written = cli("predict m table.csv --std --interval 0.8").table
    assert list(written) == ["prediction", "std", "lower", "upper"]
    np.testing.assert_allclose(written.T, [mean, std, lower, upper], rtol=1e-6)
    scores = cli("evaluate m table.csv --interval 0.8 --json").json
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(table.price, mean))
    assert scores["interval_coverage"] == table.price.between(lower, upper).mean()


def test_autoencoder_flags_a_strange_row(cli, table):
    assert cli("train table.csv --task autoencoder -o m --epochs 20").code == 0
    table.loc[7, "size"] = 500
    table.to_csv("new.csv", index=False)
    written = cli("predict m new.csv").table
    assert written.anomaly_score.idxmax() == 7 and written.is_anomaly[7]
    assert cli("evaluate m new.csv --json").json["anomalies"] == written.is_anomaly.sum() < 60
    restored = cli("predict m table.csv --reconstruct").table
    assert list(restored) == list(table)
    assert (restored.city == table.city).mean() > 0.9


def test_hasher_writes_its_packed_codes(cli):
    X = sparse.random(100, 30, 0.3, "csr", np.float32, random_state=0)
    sparse.save_npz("words.npz", X)
    assert cli("train words.npz --task hasher --bits 12 -o m --hidden 16 --epochs 20").code == 0
    codes = auxcore.load("m").transform(X)
    written = cli("encode m words.npz").table.code
    assert [bytes.fromhex(code[2:]) for code in written] == [code.tobytes() for code in codes]
    assert cli("evaluate m words.npz --json").json["distinct_codes"] == written.nunique()
    assert "auxcore encode" in cli("predict m words.npz").err


@pytest.mark.parametrize("data", ["x.npy --labels y.npy", "xy.npz", "xy.svm", "x.idx --labels y.csv"])
def test_formats_without_names(cli, data):
    X = np.random.default_rng(0).integers(0, 200, (200, 3), np.uint8)
    y = (X[:, 0] > 100).astype(int)
    np.save("x.npy", X)
    np.save("y.npy", y)
    np.savez("xy.npz", X=X, y=y)
    dump_svmlight_file(X.astype(float), y, "xy.svm")
    Path("x.idx").write_bytes(struct.pack(">4B2I", 0, 0, 8, 2, *X.shape) + X.tobytes())
    pd.Series(y, name="label").to_csv("y.csv", index=False)
    assert cli(f"train {data} -o m --json {QUICK} --learning-rate 0.03").json["classes"] == [0, 1]
    predicted = cli(f"predict m {data.split()[0]}").table.prediction
    assert cli(f"evaluate m {data} --json").json["accuracy"] == (predicted == y).mean() > 0.85
    np.savetxt("x.csv", X, "%d", ",")
    assert cli("predict m x.csv").table.prediction.equals(predicted)


@pytest.mark.parametrize(
    "write",
    [
        lambda table: table.to_csv(sep="\t", index=False),
        lambda table: table.to_csv(sep=";", decimal=",", index=False),
        lambda table: "\ufeff" + table.to_csv(index=False, lineterminator="\r\n"),
        lambda table: "Sales in March\n\n" + table.to_csv(index=False).replace("\n", "\n\n", 9),
        lambda table: table.to_csv(index=False).replace("Oslo", "OSLO", 3).replace("Lima", "Lima.", 2),
        lambda table: table.to_csv(index=False).replace("big", "Big", 3).replace("size", "SIZE"),
    ],
)
def test_variants_of_a_file_give_the_same_model_and_predictions(cli, table, trained, write):
    expected = cli("predict model.safetensors table.csv --probabilities").table
    Path("variant.csv").write_bytes(write(table).encode())
    assert cli("predict model.safetensors variant.csv --probabilities").table.equals(expected)
    assert cli(f"train variant.csv --target kind --ignore price -o m {QUICK}").code == 0
    assert cli("predict m table.csv --probabilities").table.equals(expected)


def test_headerless_file_predicts_with_or_without_its_label(cli, table):
    table[["kind", "size", "price"]].to_csv("all.data", header=False, index=False)
    table[["size", "price"]].to_csv("inputs.data", header=False, index=False)
    assert cli(f"train all.data --target 1 -o m --json {QUICK}").json["rows"] == 300
    predicted = cli("predict m inputs.data").table
    assert predicted.equals(cli("predict m all.data").table)
    assert cli("evaluate m all.data --json").json["accuracy"] == (predicted.prediction == table.kind).mean()


def test_chunks_keep_order_and_say_each_note_once(cli, table, trained, monkeypatch):
    table.loc[[5, 250], "city"] = "Rome"
    table.loc[9, ["size", "city"]] = None
    table.to_parquet("new.parquet")
    whole = cli("predict model.safetensors new.parquet --probabilities")
    monkeypatch.setattr(models, "_CHUNK_CELLS", 1)
    chunked = cli("predict model.safetensors new.parquet --probabilities")
    assert chunked.out == whole.out and len(chunked.table) == 300
    assert chunked.err.count("Rome") == 1


@pytest.mark.parametrize(
    ("values", "task"),
    [
        ([-1, 1], "classification"),
        (range(25), "classification"),
        (range(18, 43), "regression"),
        ([0.5, 1.5], "regression"),
        (["01", "02"], "classification"),
    ],
)
def test_task_is_inferred_and_said(cli, table, values, task):
    table.assign(y=np.resize(list(values), 300)).to_csv("t.csv", index=False)
    result = cli("train t.csv --target y -o m --hidden 2 --epochs 1 --json")
    assert result.json["task"] == task and f"Task: {task}" in result.err


def test_rows_without_a_target_and_useless_columns_are_reported(cli, table):
    y = np.where(np.arange(300) < 4, np.nan, table["size"] > 5)
    table.assign(y=y, name=[f"row {n}" for n in range(300)]).to_csv("t.csv", index=False)
    result = cli(f"train t.csv --target y -o m --json {QUICK}")
    assert result.json["rows"] == 296
    assert "4 row(s) without a target" in result.err and "free text: 'name'" in result.err
    assert set(cli("predict m t.csv").out.split()) == {"prediction", "0", "1"}
    assert cli("evaluate m t.csv --json").json["rows"] == 296


@pytest.mark.parametrize("options", ["y", "y --category y", "y --category Y", "1 --category y", "Y --category 1"])
def test_category_is_advised_unless_it_names_the_target(cli, options):
    pd.DataFrame({"y": ["a", "b", None] * 20, "x": range(60)}).to_csv("t.csv", index=False)
    result = cli(f"train t.csv --target {options} -o m --hidden 2 --epochs 1")
    assert result.code == 0 and "20 row(s) without a target" in result.err
    assert ("unless --category" in result.err) == ("--category" not in options)


def test_a_column_that_was_empty_in_training_may_hold_anything(cli, table):
    table.assign(remark=None).to_csv("t.csv", index=False)
    table.assign(remark="late").to_csv("new.csv", index=False)
    assert cli("train t.csv --target kind -o m --hidden 2 --epochs 1").code == 0
    assert cli("predict m new.csv --probabilities").table.equals(cli("predict m t.csv --probabilities").table)


@pytest.mark.parametrize(("text", "is_noted"), [("size\n1\n\n9\n", True), ("size\n1\n9\n\n\n", False)])
def test_blank_lines_in_a_single_column_are_noted(cli, table, text, is_noted):
    assert cli("train table.csv --target kind --ignore city --ignore price -o m --hidden 2 --epochs 1").code == 0
    Path("new.csv").write_text(text)
    result = cli("predict m new.csv")
    assert len(result.table) == 2 and ("Blank lines" in result.err) == is_noted


def test_progress_shows_only_on_a_terminal(cli, table, monkeypatch):
    line = "train table.csv --target kind -o m --hidden 2 --epochs 2"
    assert "epoch" not in cli(line).err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "2/2" in cli(line).err


def test_category_option_reaches_the_encoder(cli, table):
    table.assign(code=np.resize([10, 20, 30], 300)).to_csv("t.csv", index=False)
    assert cli("train t.csv --target kind --category code -o m --hidden 2 --epochs 1").code == 0
    assert auxcore.load("m").encoder_.column_kinds["code"] == cli("info m --json").json["columns"]["code"] == "category"


def test_unknown_classes_count_as_errors(cli, table, trained):
    predicted = cli("predict model.safetensors table.csv").table.prediction
    table.assign(kind=["huge"] * 30 + [f"{label.upper()}." for label in predicted[30:]]).to_csv("t.csv", index=False)
    result = cli("evaluate model.safetensors t.csv --json")
    assert result.json["accuracy"] == 0.9 and "'huge'" in result.err


def test_models_saved_from_python(cli, table):
    X = table[["size", "city"]].assign(open=table.price > 50, day=pd.date_range("2024-01-01", periods=300))
    X.assign(price=table.price).to_csv("t.csv", index=False)
    model = auxcore.AuxMLPRegressor((8,), max_iter=3, random_state=0).fit(X, table.price)
    auxcore.save(model, "m")
    np.testing.assert_allclose(cli("predict m t.csv").table.prediction, model.predict(X), rtol=1e-6)
    assert cli("evaluate m t.csv --target price --json").json["r2"] == pytest.approx(model.score(X, table.price))
    assert "--target" in cli("evaluate m t.csv").err

    network, numbers = auxcore.Network(2, [auxcore.Layer(3, "softmax")], seed=0), table[["size", "price"]]
    auxcore.save(network, "m")
    numbers.to_csv("t.csv", index=False)
    np.testing.assert_allclose(cli("predict m t.csv").table, network.predict(numbers.to_numpy()), rtol=1e-6)
    assert cli("info m --json").json["parameters"] == 9


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_several_targets(cli, task):
    X = np.random.default_rng(0).normal(size=(100, 3))
    np.savez("xy.npz", X=X, y=X[:, :2] if task == "regression" else X[:, :2] > 0)
    assert cli(f"train xy.npz -o m --json {QUICK}").json["task"] == task
    written = cli("predict m xy.npz").table
    assert list(written) == ["prediction_1", "prediction_2"]
    np.testing.assert_allclose(written, auxcore.load("m").predict(X), rtol=1e-6)
    assert cli("evaluate m xy.npz --json").json["rows"] == 100


def test_settings_reach_the_estimator_and_the_curve_is_drawn(cli, table):
    settings = "--hidden 4,3 --dropout 0.1,0.2 --epochs 2 --seed 5 --no-early-stopping"
    settings += " --set rescale=false --set schedule=cosine"
    assert cli(f"train table.csv --target kind -o m --plot curve.png {settings}").code == 0
    model = auxcore.load("m")
    assert (model.dropout, model.random_state, model.early_stopping, model.schedule) == ((0.1, 0.2), 5, False, "cosine")
    assert model.rescale is False
    facts = cli("info m --json").json
    assert (facts["layers"][1:], facts["epochs"], facts["target"]) == ([4, 3, 2], 2, "kind")
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")


def test_export(cli, table):
    onnxruntime = pytest.importorskip("onnxruntime")
    X = table[["size"]].to_numpy(np.float32)
    np.savez("xy.npz", X=X, y=table.price)
    assert cli(f"train xy.npz -o m {QUICK}").code == 0
    assert cli("export m --format onnx --output m.onnx").code == 0
    assert "shop_" in cli("export m --format c --output folder --name shop").err
    session = onnxruntime.InferenceSession("m.onnx")
    exported = session.run(None, {session.get_inputs()[0].name: X})[0]
    np.testing.assert_allclose(exported.ravel(), auxcore.load("m").predict(X), rtol=1e-4)
    assert "shop_predict" in Path("folder/model.h").read_text()


def test_info_and_demo(cli):
    facts = cli("info --json").json
    assert (facts["instruction_set"], facts["openmp"]) == (runtime.instruction_set(), runtime.OPENMP)
    assert facts["threads"] == runtime.thread_limit()
    results = cli("demo --epochs 4 --json").json
    assert list(results) == ["without_dropout", "with_dropout"]
    assert all(0 < result["test_error"] < 0.2 for result in results.values())


def test_help_imports_no_heavy_library():
    code = (
        "import sys; from auxcore.cli import COMMANDS, main;"
        "assert not any(main([name, '--help']) for name in COMMANDS);"
        "assert not {'sklearn', 'scipy', 'pandas', 'pyarrow', 'matplotlib'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("usage: auxcore") == len(COMMANDS)


@pytest.mark.parametrize("rows_before", [1, 150_000])
def test_a_row_with_every_input_missing_keeps_its_place(cli, trained, rows_before):
    start = "size,city\n" + "1,Oslo\n" * rows_before
    Path("spelled.csv").write_text(start + "NA,NA\n9,Lima\n")
    Path("bare.csv").write_text(start + "\n,\n9,Lima\n,\n,\n")
    bare, spelled = (cli(f"predict model.safetensors {name}.csv --probabilities") for name in ("bare", "spelled"))
    assert len(bare.table) == rows_before + 2 and bare.table.equals(spelled.table)
    assert f"line {rows_before + 3}, get a result" in bare.err
    Path("bare.csv").write_text(start + ",\nbad,Lima\n")
    assert f"line {rows_before + 3}" in cli("predict model.safetensors bare.csv").err.splitlines()[-1]


def test_empty_rows_are_no_examples_where_rows_have_more_than_inputs(cli, trained):
    lines = Path("table.csv").read_text().splitlines(keepends=True)
    Path("spaced.csv").write_text("".join([*lines[:5], ",,,\n", *lines[5:], ",,,\n"]))
    spaced = cli("predict model.safetensors spaced.csv")
    assert spaced.table.equals(cli("predict model.safetensors table.csv").table)
    assert "line 6, get no result" in spaced.err


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_parquet_gives_a_python_model_what_its_dataframe_did(cli, table, unit):
    wait = pd.to_timedelta((table["size"] * 100).round(), unit="s").dt.as_unit(unit)
    at = (pd.Timestamp("2024-01-01") + wait).dt.time
    X = pd.DataFrame({"wait": wait.where(table.index > 0), "at": at, "country": table.city.replace("Oslo", "NA")})
    model = auxcore.AuxMLPRegressor((8,), max_iter=5, random_state=0).fit(X, table.price)
    auxcore.save(model, "m")
    X.to_parquet("new.parquet")
    np.testing.assert_allclose(cli("predict m new.parquet").table.prediction, model.predict(X), rtol=1e-6)


def test_python_reads_booleans_as_the_command_line_did(cli, table):
    table[["size", "price"]].assign(north=table.city == "Oslo").to_csv("t.csv", index=False)
    assert cli(f"train t.csv --target price -o m {QUICK}").code == 0
    in_python = auxcore.load("m").predict(pd.read_csv("t.csv"))
    np.testing.assert_allclose(cli("predict m t.csv").table.prediction, in_python, rtol=1e-6)


@pytest.mark.parametrize("source", ["--target label", "--target 3", "--labels labels.csv"])
@pytest.mark.parametrize("classes", [["NA", "EU"], ["1", "NA"], [2**53, 2**53 + 1]], ids=str)
def test_evaluate_finds_every_class_of_a_python_model(cli, table, classes, source):
    X, y = table[["size", "city"]], np.where(table.kind == "big", *classes)
    model = auxcore.AuxMLPClassifier((8,), max_iter=20, random_state=0).fit(X, y)
    auxcore.save(model, "m")
    X.assign(label=y).to_csv("t.csv", index=False)
    pd.DataFrame(y).to_csv("labels.csv", index=False, header=False)
    scores = cli(f"evaluate m t.csv {source} --json").json
    assert (scores["rows"], scores["accuracy"]) == (300, model.score(X, y))


@pytest.mark.parametrize(
    "labels", [[5, 2**53, 2**53 + 1], [2**53, 2**53 + 1], [-(2**62), 2**62], [2**70, 2**70 + 1]], ids=str
)
def test_huge_labels_are_never_merged(cli, table, labels):
    table[["size"]].assign(label=np.resize(labels, 300)).to_csv("t.csv", index=False)
    train = f"train t.csv --target label -o m --json {QUICK}"
    assert "too large to tell apart" in cli(train).err
    assert "too large to tell apart" in cli(f"{train} --task classification").err
    assert cli(f"{train} --category label").json["classes"] == sorted(map(str, labels))


@pytest.mark.parametrize(
    ("labels", "option", "classes"),
    [
        (["EU", "NA", "AS", ""], "--category y", ["AS", "EU", "NA"]),
        (["EU", "NA", "AS", ""], "", ["AS", "EU"]),
        (["10", "NA", "20", ""], "--category y", ["10", "20"]),
    ],
)
def test_category_option_keeps_a_class_named_na_among_words(cli, table, labels, option, classes):
    table[["size"]].assign(y=np.resize(labels, 300)).to_csv("t.csv", index=False)
    result = cli(f"train t.csv --target y {option} -o m --hidden 2 --epochs 1 --json")
    assert (result.json["classes"], result.json["rows"]) == (classes, 75 * len(classes))
    assert ("'NA' count as classes" in result.err) == ("NA" in classes)
    assert cli("evaluate m t.csv --json").json["rows"] == result.json["rows"]


def test_headerless_file_evaluates_without_its_ignored_column(cli, table):
    table[["city", "kind", "size"]].to_csv("all.data", header=False, index=False)
    table[["kind", "size"]].to_csv("used.data", header=False, index=False)
    assert cli("train all.data --target 2 --ignore 1 -o m --hidden 2 --epochs 1").code == 0
    assert cli("evaluate m used.data --json").json == cli("evaluate m all.data --json").json


def test_row_numbers_in_a_file_of_labels_are_no_target(cli, table, trained):
    table.kind.to_csv("labels.csv")
    line = "evaluate model.safetensors table.csv --json"
    assert cli(f"{line} --labels labels.csv").json == cli(line).json
