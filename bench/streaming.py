"""Peak memory of ``auxcore predict`` on short and long files.

    python -m bench.streaming DATA_FOLDER

The files repeat the rows of DATA_FOLDER/tables/housing.csv, and are written to the temporary folder: about 70 MB for
a million rows of CSV. Exits with 1 if a row is lost or the longest file takes over a quarter more memory than the
shortest.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

AUXCORE = [sys.executable, "-m", "auxcore"]
MOST_GROWTH = 1.25
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def write_rows(table: Path, n_rows: int, path: Path) -> None:
    if path.suffix == ".csv":
        header, *rows = table.read_bytes().splitlines(keepends=True)
        with path.open("wb") as file:
            file.write(header)
            file.writelines(islice(cycle(rows), n_rows))
    else:
        import pyarrow as pa
        from pyarrow import csv, parquet

        part = csv.read_csv(table)
        parquet.write_table(pa.concat_tables([part] * (n_rows // len(part) + 1)).slice(0, n_rows), path)


def predict(model: Path, data: Path) -> tuple[int, float, float]:
    """The rows written, the peak resident megabytes and the CPU seconds of one run."""
    with subprocess.Popen([*AUXCORE, "predict", model, data], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        n_lines = 0
        while block := process.stdout.read(1 << 20):
            n_lines += block.count(b"\n")
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"auxcore predict exited with {process.returncode}")
    return n_lines - 1, usage.ru_maxrss * RSS_UNIT / 1e6, usage.ru_utime + usage.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--formats", choices=("csv", "parquet"), nargs="+", default=["csv", "parquet"])
    args = parser.parse_args()
    table, passed = args.data / "tables" / "housing.csv", True
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.safetensors")
        train = ["train", table, "--target", "median_house_value", "--epochs", "2", "--output", model]
        subprocess.run([*AUXCORE, *train], check=True)
        print(f"\n{'format':8}{'rows in':>12}{'rows out':>12}{'peak MB':>9}{'CPU s':>7}")
        for suffix in args.formats:
            peaks = []
            for n_rows in sorted(args.rows):
                path = Path(folder, f"rows.{suffix}")
                # A child's peak starts from its parent's, so this process must stay small.
                writer = multiprocessing.Process(target=write_rows, args=(table, n_rows, path))
                writer.start()
                writer.join()
                n_out, peak, seconds = predict(model, path)
                path.unlink()
                peaks.append(peak)
                passed &= n_out == n_rows and peak <= MOST_GROWTH * peaks[0]
                print(f"{suffix:8}{n_rows:12,}{n_out:12,}{peak:9.0f}{seconds:7.1f}", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
