"""The race's results as text. A row is the dictionary that `--json` writes."""

import platform
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean
from typing import Any

_DISTRIBUTIONS = {"sklearn": "scikit-learn", "torch-compile": "torch"}


def setting(contenders: list[str]) -> str:
    """The CPU and the peers' versions."""
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    parts = [models[0].partition(": ")[2] if models else platform.machine()]
    for name in dict.fromkeys(_DISTRIBUTIONS.get(name, name) for name in contenders if name != "auxcore"):
        try:
            parts.append(f"{name} {metadata.version(name)}")
        except metadata.PackageNotFoundError:
            raise SystemExit(f'{name} is missing: run pip install ".[bench]", or leave it out with --only') from None
    return ", ".join(parts)


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    value = seconds * scale
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def details(row: dict[str, Any]) -> str:
    """Every contender of one row. Memory is the whole process's peak, library and data included."""
    lines = [
        f"{row['name']}: {row['work']}; {row['input']}; threads {row['threads']}",
        f"  {'':14}{'step or call':>13}{'first round':>13}{'peak memory':>13}{row['quality']:>11}",
    ]
    for name, timing in row["timings"].items():
        lines.append(
            f"  {name:14}{duration(timing['seconds']):>13}{duration(timing['first_round_seconds']):>13}"
            f"{timing['peak_bytes'] / 1e6:>10.0f} MB{timing['quality']:>11.4g}  {timing['variant']}".rstrip()
        )
    for name, timing in row["timings"].items():
        if len(timing["runs"]) > 1:
            lines.append(f"  runs of {name}: {', '.join(map(duration, timing['runs']))}")
    lines += [f"  {name:14}FAILED: {reason}" for name, reason in row["failures"].items()]
    if limit := row["limit"]:
        shares = " ".join(f"{share:.1%}" for share in row["timings"]["auxcore"]["densities"])
        lines.append(
            f"  auxcore takes {_over_limit(row)} the limit: arithmetic {duration(limit['arithmetic'])} at "
            f"{limit['flops'] / 1e9:.0f} GFLOP/s, traffic {duration(limit['traffic'])}; non-zero inputs {shares}"
        )
    if row["ratio"]:
        lines.append(f"  {row['ratio']:.2f}× the speed of {row['fastest_peer']}  {_verdict(row)}".rstrip())
    return "\n".join(lines)


def summary(rows: list[dict[str, Any]]) -> str:
    """One line a row, then the worst ratio and the geometric mean."""
    line = "{:5}{:>10}{:>14} {:14}{:>7}{:>12}  {}".format
    lines = [line("", "auxcore", "fastest peer", "", "ratio", "over limit", "")]
    for row in rows:
        times = {name: duration(timing["seconds"]) for name, timing in row["timings"].items()}
        peer, ratio = row["fastest_peer"] or "", f"{row['ratio']:.2f}×" if row["ratio"] else "-"
        cells = (times.get("auxcore", "-"), times.get(peer, "-"), peer, ratio, _over_limit(row), _verdict(row))
        lines.append(line(row["name"], *cells))
    if ratios := {row["name"]: row["ratio"] for row in rows if row["ratio"]}:
        worst = min(ratios, key=ratios.__getitem__)
        mean = geometric_mean(ratios.values())
        lines.append(f"worst {ratios[worst]:.2f}× ({worst}), geometric mean {mean:.2f}× over {len(ratios)} rows")
    return "\n".join(map(str.rstrip, lines))


def _over_limit(row: dict[str, Any]) -> str:
    if not (limit := row["limit"]):
        return "-"
    return f"{row['timings']['auxcore']['seconds'] / max(limit['arithmetic'], limit['traffic']):.1f}×"


def _verdict(row: dict[str, Any]) -> str:
    if row["failures"]:
        return f"FAILED: {', '.join(row['failures'])}"
    if not row["must"]:
        return ""
    targets, ratio = f"must {row['must']}×, aim {row['aim']}×", row["ratio"]
    if not ratio:
        return targets
    return f"{targets}: {'aim met' if ratio >= row['aim'] else 'must met' if ratio >= row['must'] else 'SHORT'}"
