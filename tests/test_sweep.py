import json
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import brier_score_loss

from auxcore import AuxMLPClassifier, AuxMLPRegressor
from auxcore.sweep import SweepResult, Trial, run_sweep
from auxcore.sweep.space import Space
from auxcore.sweep.workers import local_workers

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 6))
amounts = X[:, 0] + X[:, 1] * X[:, 2]
y = np.where(amounts > 0, "up", "down")


def classifier(**changes):
    settings = dict(hidden_layer_sizes=(16, 12), solver="adam", learning_rate_init=0.02, max_iter=4, random_state=3)
    return AuxMLPClassifier(**settings | changes)


def sweep(estimator=None, X=X, y=y, **options):
    return run_sweep(classifier() if estimator is None else estimator, X, y, **dict(n_trials=4, n_jobs=1) | options)


def untimed(result):
    return [replace(trial, cpu_seconds=0) for trial in result.trials]


@pytest.mark.parametrize("over", ["dropout", "noise_std"])
def test_a_trial_is_a_plain_fit_at_its_point(over):
    held = dict(X_val=X[200:250], y_val=y[200:250])
    result = sweep(X=X[:200], y=y[:200], over=over, include_input=True, X_test=X[250:], y_test=y[250:], **held)
    for trial in result.trials:
        model = classifier(**{f"input_{over}": trial.point[0], over: trial.point[1:]}).fit(X[:200], y[:200], **held)
        assert trial.validation_error == np.mean(model.predict(X[200:250]) != y[200:250])
        assert trial.test_error == np.mean(model.predict(X[250:]) != y[250:])
        brier = brier_score_loss(y[200:250] == "up", model.predict_proba(X[200:250])[:, 1])
        assert trial.validation_brier == pytest.approx(brier, rel=1e-4)
        assert (trial.best_epoch, trial.epochs) == (model.best_epoch_, 4)
    first, *rest = result.best.point
    assert result.best_params == {"hidden_layer_sizes": (16, 12), f"input_{over}": first, over: tuple(rest)}


def test_a_regressor_is_scored_by_rmse_and_left_unfitted():
    estimator = AuxMLPRegressor((8,), solver="adam", max_iter=3, random_state=1)
    held = dict(X_val=X[200:], y_val=amounts[200:])
    result = sweep(estimator, X[:200], amounts[:200], points=[(0.25,)], **held)
    assert not hasattr(estimator, "network_")
    predicted = estimator.set_params(dropout=0.25).fit(X[:200], amounts[:200], **held).predict(X[200:])
    assert result.metric == "RMSE"
    assert result.best.validation_error == pytest.approx(np.sqrt(np.mean((predicted - amounts[200:]) ** 2)))


def test_ranking_ignores_the_test_error_and_breaks_ties_by_brier_score():
    errors = [(0.3, 0.0, 0.0), (None, None, None), (0.1, 0.5, 0.2), (0.1, 0.9, 0.1)]
    trials = [Trial(number, (0.1,), *row[:2], 1, 1, 0.0, row[2]) for number, row in enumerate(errors)]
    assert [trial.number for trial in SweepResult(Space("dropout", (4,), False), "RMSE", trials).ranked] == [3, 2, 0]


def test_rates_are_uniform_and_noise_is_log_uniform():
    rates = np.array(Space("dropout", (4, 4), False).draw(4000, (0.2, 0.6), 0, True))
    exponents = 2 * np.log10(Space("noise_std", (4, 4), False).draw(4000, None, 0, True))
    np.testing.assert_allclose(np.quantile(rates, [0, 0.25, 1]), [0.2, 0.3, 0.6], atol=0.01)
    np.testing.assert_allclose(np.quantile(exponents, [0, 0.2, 1]), [-5, -4, 0], atol=0.1)
    assert abs(np.corrcoef(rates.T)[0, 1]) < 0.05


def test_sparse_multilabel_targets_and_numpy_settings_resume(tmp_path):
    tags = sparse.csr_array(X[:, :3] > 0)
    assert untimed(sweep(y=tags, folder=tmp_path / "a")) == untimed(sweep(y=X[:, :3] > 0))
    weighted = classifier(class_weight=dict(zip(np.array([0, 1]), np.array([1.0, 2.0]), strict=True)))
    options = dict(y=(amounts > 0).astype(int), folder=tmp_path / "b", n_trials=1)
    assert sweep(weighted, **options) == sweep(weighted, **options)


def test_default_layers_are_counted():
    result = sweep(AuxMLPClassifier(max_iter=1), n_trials=1)
    assert len(result.best.point) == len(AuxMLPClassifier(max_iter=1).fit(X, y).coefs_) - 1


@pytest.mark.parametrize(
    "form",
    [
        sparse.coo_array,
        np.ndarray.tolist,
        lambda X: {f"c{i}": column for i, column in enumerate(X.T)},
        lambda X: pd.DataFrame(X, index=range(len(X), 0, -1)).assign(text=np.where(X[:, 0] > 0, "a", None)),
    ],
)
def test_every_kind_of_input_resumes_and_notices_one_changed_cell(form, tmp_path):
    assert sweep(X=form(X), folder=tmp_path, n_trials=1) == sweep(X=form(X.copy()), folder=tmp_path, n_trials=1)
    changed = X.copy()
    changed[150, 3] += 1e-3
    with pytest.raises(ValueError, match=r"other \w+ data"):
        sweep(X=form(changed), folder=tmp_path)


def test_an_interrupted_sweep_neither_loses_nor_repeats_a_trial(tmp_path):
    started, lines_on_disk = [], []

    def interrupt_third_trial(history):
        if history.epoch == 1:
            started.append(1)
            lines_on_disk.append((tmp_path / "trials.csv").read_text().count("\n"))
            if len(started) == 3:
                raise KeyboardInterrupt

    estimator = classifier(callbacks=[interrupt_third_trial])
    with pytest.raises(KeyboardInterrupt):
        sweep(estimator, folder=tmp_path)
    with (tmp_path / "trials.csv").open("a") as file:
        file.write("2,0.1,0.2,ok,0.0,,1,4,0.")  # a kill in the middle of a write
    assert untimed(sweep(estimator, folder=tmp_path, n_trials=5)) == untimed(sweep(n_trials=5))
    assert lines_on_disk == [1, 2, 3, 3, 4, 5]
    assert pd.read_csv(tmp_path / "trials.csv")["trial"].tolist() == [0, 1, 2, 3, 4]
    assert len(sweep(estimator, folder=tmp_path, n_trials=2).trials) == 2
    assert len(started) == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(estimator=classifier(max_iter=5)), "max_iter=4, not 5"),
        (dict(estimator=classifier(random_state=4)), "random_state=3, not 4"),
        (dict(y=y[::-1]), "other training data"),
        (dict(X_test=X, y_test=y), "other test data"),
        (dict(over="noise_std"), "over='dropout'"),
        (dict(bounds=(0.1, 0.2)), "bounds or points differ"),
    ],
)
def test_other_data_or_settings_are_refused_and_change_nothing(change, message, tmp_path):
    first = sweep(folder=tmp_path, n_trials=1)
    with pytest.raises(ValueError, match=message):
        sweep(folder=tmp_path, **change)
    assert sweep(classifier(n_threads=1), folder=tmp_path, n_trials=1) == first


def test_a_schedule_function_is_compared_by_its_values(tmp_path):
    first = sweep(classifier(schedule=lambda done: 1 - done), folder=tmp_path, n_trials=1)
    assert sweep(classifier(schedule=lambda t: 1 - t), folder=tmp_path, n_trials=1) == first
    with pytest.raises(ValueError, match="schedule="):
        sweep(classifier(schedule=lambda done: 1 - done / 2), folder=tmp_path)


def test_a_wrong_setting_does_not_claim_the_folder(tmp_path):
    with pytest.raises(ValueError, match="activation"):
        sweep(classifier(activation="nope"), folder=tmp_path)
    assert len(sweep(folder=tmp_path).ranked) == 4


@pytest.mark.parametrize("name", ["settings.json", "trials.csv"])
def test_files_that_are_not_a_sweeps_are_left_alone(name, tmp_path):
    (tmp_path / name).write_text(json.dumps({"mine": 1}))
    with pytest.raises(ValueError, match=r"not a sweep's\. Use another folder\.$"):
        sweep(folder=tmp_path)
    assert json.loads((tmp_path / name).read_text()) == {"mine": 1}


def test_a_damaged_line_is_named(tmp_path):
    sweep(folder=tmp_path, n_trials=1)
    with (tmp_path / "trials.csv").open("a") as file:
        file.write("1,what\n")
    with pytest.raises(ValueError, match="Line 3"):
        sweep(folder=tmp_path)


def test_two_sweeps_cannot_share_a_folder(tmp_path):
    with pytest.raises(ValueError, match="Another sweep is running"):
        sweep(classifier(callbacks=[lambda history: sweep(folder=tmp_path)]), folder=tmp_path)


def test_a_diverged_trial_is_recorded_and_the_rest_go_on(tmp_path):
    estimator = AuxMLPRegressor((8,), solver="sgd", max_iter=3)
    options = dict(y=amounts, over="noise_std", folder=tmp_path)
    result = sweep(estimator, points=[(1e6,), (0.1,)], **options)
    assert [trial.diverged for trial in result.trials] == [True, False]
    assert pd.read_csv(tmp_path / "trials.csv")["status"].tolist() == ["diverged", "ok"]
    assert result.best.point == (0.1,)
    with pytest.raises(ValueError, match="Every trial diverged"):
        _ = sweep(estimator, points=[(1e6,)], **options).best


def test_worker_processes_give_the_same_results():
    assert untimed(sweep(n_jobs=2)) == untimed(sweep())


def test_local_workers_share_the_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    for n_jobs, n_trials, expected in [(8, 100, 1), (3, 100, 2), (8, 2, 4), (16, 100, 1), (1, 100, None)]:
        with local_workers(n_jobs, n_trials) as threads:
            assert threads == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(over="rate"), "over must be"),
        (dict(n_trials=0), "n_trials"),
        (dict(n_trials=10**12), "n_trials"),
        (dict(n_jobs=0), "n_jobs"),
        (dict(bounds=(0.5, 0.1)), "a low value and a higher"),
        (dict(bounds=(0, 1)), "rescale=False"),
        (dict(over="noise_std", bounds=(0, 1)), "log scale"),
        (dict(points=[(0.1,)]), "dropout_1, dropout_2"),
        (dict(points=[(0.1, np.nan)]), "not nan"),
        (dict(points=[(0.1, 0.1)], bounds=(0, 0.5)), "not both"),
        (dict(X_test=X), "X_test and y_test together"),
        (dict(X_test=X, y_test=amounts > 0), "shares no label"),
        (dict(X_test=X[:, :3], y_test=y), "X_test has 3 columns, but X has 6"),
        (dict(X_test=X, y_test=np.c_[y, y]), "y_test has 2 targets to a row, but y has 1"),
        (dict(y=y[:10]), "300 rows"),
        (dict(X=X[:3], y=y[:3]), "none to validate"),
        (dict(estimator=classifier(hidden_layer_sizes=())), "no hidden layer"),
        (dict(estimator=classifier(random_state=np.random.RandomState(0))), "random_state"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        sweep(folder=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(ValueError, match="is a file"):
        sweep(folder=tmp_path / "out")
    assert (tmp_path / "out").read_text() == "mine"
