# ruff: noqa: F401, F811 (pytest finds imported fixtures by name)
from pathlib import Path

import pandas as pd
import pytest
from command_line import cli, table

SWEEP = "sweep table.csv --target price --hidden 8,8 --epochs 3 --jobs 1 --output out"
pytestmark = pytest.mark.usefixtures("table")


def test_a_sweep_ranks_plots_resumes_and_hands_its_best_to_train(cli):
    first = cli(f"{SWEEP} --trials 4 --over noise-std --include-input --plot out/map.png")
    assert first.code == 0, first.err
    before = Path("out/trials.csv").read_text()
    best = pd.read_csv("out/trials.csv").sort_values("validation_error").iloc[0]
    assert first.out.splitlines()[1].split()[0] == str(best["trial"])
    assert Path("out/map.png").read_bytes().startswith(b"\x89PNG")

    facts = cli(f"{SWEEP} --trials 6 --over noise-std --include-input --json").json
    trials = pd.read_csv("out/trials.csv")
    assert Path("out/trials.csv").read_text().startswith(before)
    assert (facts["trials"], len(trials), facts["metric"]) == (6, 6, "RMSE")
    assert facts["validation_error"] == pytest.approx(trials["validation_error"].min())
    assert cli(f"train table.csv --target price --epochs 1 -o model.safetensors {facts['best_options']}").code == 0
    assert "max_iter=3, not 4" in cli(f"{SWEEP} --over noise-std --include-input --epochs 4").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--dropout 0.5", "cannot also be set"),
        ("--bounds 0.5", "bounds must be"),
        ("--plot map.txt", "picture format"),
        ("--plot nowhere/map.png", "cannot be written"),
        ("--output table.csv", "must name a folder"),
    ],
)
def test_a_mistake_is_one_line_before_any_trial(cli, options, message):
    result = cli(f"{SWEEP} {options}")
    assert result.code == 1
    assert message in result.err.splitlines()[-1]
    assert not Path("out").exists()


def test_a_sweep_in_which_all_diverge_says_so(cli):
    result = cli(f"{SWEEP} --trials 2 --solver sgd --learning-rate 1e6")
    assert (result.code, "Every trial diverged" in result.err) == (1, True)
    assert pd.read_csv("out/trials.csv")["status"].tolist() == ["diverged"] * 2
