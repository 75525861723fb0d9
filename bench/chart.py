"""Draws auxcore's speed over the fastest peer's, from the JSON file of `python -m bench.race`."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.race.report import duration


def draw(rows: list[dict[str, Any]], setting: str) -> Figure:
    figure = Figure(figsize=(12, 1.4 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ratios = [row["ratio"] for row in rows]
    labels = [f"{row['work']}  {row['name']:>3}" for row in rows]
    bars = axes.barh(labels, ratios, color=["#2a6f97" if ratio >= 1 else "#c44536" for ratio in ratios])
    peers = [f"{row['fastest_peer']} {duration(row['timings'][row['fastest_peer']]['seconds'])}" for row in rows]
    axes.bar_label(bars, [f"{ratio:.1f}× ({peer})" for ratio, peer in zip(ratios, peers, strict=True)], padding=4)
    axes.axvline(1, color="black", linewidth=0.8, zorder=0)
    axes.set(xlim=(0, 1.45 * max(1, *ratios)), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("speed of auxcore over the fastest peer's")
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(setting, fontsize=9)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="written by bench.race --json")
    parser.add_argument("image", type=Path, help="the picture to write, such as race.png")
    args = parser.parse_args()
    try:
        results = json.loads(args.results.read_bytes())
        rows = [row for row in results["rows"] if row["ratio"]]
    except (OSError, ValueError, LookupError, TypeError) as error:
        parser.error(f"cannot read {args.results} as results of bench.race: {error}")
    if not rows:
        parser.error(f"{args.results} holds no ratio: race auxcore and at least one peer")
    draw(rows, results["setting"]).savefig(args.image, dpi=130)


if __name__ == "__main__":
    main()
