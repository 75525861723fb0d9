"""The time of one row through exported C, beside `Network.predict`, on the networks and rows of the race's P2 and P4.

Each is the median over passes after the first. A pass predicts each test row once, so no row's weights stay in cache.
"""

import argparse
import pickle
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np

from auxcore import Network
from auxcore.export import to_c
from bench.race.contenders import with_auxcore
from bench.race.table import TABLE, problem_of

PASSES = 12
PROGRAM = Path(__file__).with_suffix(".c")


def trained(name: str, data: Path) -> Network:
    problem = problem_of(TABLE[name], data, full=True)
    problem.workload = replace(problem.workload, rounds=0)
    return pickle.loads(with_auxcore.train(problem, 1)[1])


def build(network: Network, folder: Path, cc: list[str]) -> float:
    """Makes the program ``run``. Returns the seconds that the model took, without the kernels, which are built once."""
    start = perf_counter()
    to_c(network, folder, name="m")
    subprocess.run([*cc, "-c", "m_model.c"], cwd=folder, check=True)
    seconds = perf_counter() - start
    missing = [path for path in folder.glob("*.c") if not path.with_suffix(".o").exists()]
    subprocess.run([*cc, "-I.", "-c", PROGRAM.resolve(), *missing], cwd=folder, check=True)
    subprocess.run([*cc, *folder.glob("*.o"), "-lm", "-o", "run"], cwd=folder, check=True)
    return seconds


def python_seconds(network: Network, X: np.ndarray) -> float:
    rows, seconds = np.split(X, len(X)), []
    for _ in range(PASSES):
        start = perf_counter()
        for row in rows:
            network.predict(row)
        seconds.append((perf_counter() - start) / len(X))
    return float(np.median(seconds[1:]))


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.c_latency", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that bench/datasets.py describes")
    parser.add_argument("--cc", default="cc -O2", help="the compiler and its options (default: %(default)s)")
    args = parser.parse_args()
    print(
        "| Network | C | Network.predict | Largest difference | Export and compile |\n| --- | --- | --- | --- | --- |"
    )
    with tempfile.TemporaryDirectory() as folder:
        for row in TABLE["P4"], TABLE["P2"]:
            network = trained(row.trained_as, args.data)
            X = problem_of(row, args.data, full=False).X.astype(np.float32)
            build_seconds = build(network, Path(folder), args.cc.split())
            command = [Path(folder, "run"), str(len(X)), str(PASSES)]
            written = subprocess.run(command, input=X.tobytes(), capture_output=True, check=True).stdout
            c_seconds = np.median(np.frombuffer(written, np.float64, PASSES)[1:])
            difference = np.abs(np.frombuffer(written, np.float32, offset=8 * PASSES) - network.predict(X).ravel())
            print(
                f"| {'-'.join(map(str, network.widths))} | {c_seconds * 1e6:.3g} µs "
                f"| {python_seconds(network, X) * 1e6:.3g} µs | {difference.max():.1g} | {build_seconds:.1f} s |"
            )


if __name__ == "__main__":
    main()
