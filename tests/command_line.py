"""Fixtures that run the command line inside the test's process, in a folder of its own."""

import io
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from auxcore.cli import main

QUICK = "--hidden 16 --epochs 40"


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def table(self):
        assert self.code == 0, self.err
        return pd.read_csv(io.StringIO(self.out))

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        code = main([*line.split(), *more])
        return Result(code, *capsys.readouterr())

    return run


@pytest.fixture
def table(cli):
    """Also written to table.csv. `kind` follows from size, and `price` from size and city."""
    rng = np.random.default_rng(0)
    size, city = rng.normal(5, 2, 300).round(2), rng.choice(["Oslo", "Lima", "Pune"], 300)
    price = (10 * size + 20 * (city == "Oslo") + rng.normal(0, 1, 300)).round(2)
    frame = pd.DataFrame({"size": size, "city": city, "kind": np.where(size > 5, "big", "small"), "price": price})
    frame.to_csv("table.csv", index=False)
    return frame


@pytest.fixture
def trained(cli, table):
    """The classifier in model.safetensors."""
    result = cli(f"train table.csv --target kind --ignore price --output model.safetensors {QUICK}")
    assert result.code == 0, result.err
