"""Runs both sweeps of Cho (2013), section 5, draws them and tests the paper's findings. Run it again to resume."""

from functools import partial
from pathlib import Path

from auxcore.plots import check_plot_path, plot_sweep
from auxcore.sweep import run_sweep
from bench.datasets import mnist
from bench.paper.findings import print_findings
from bench.paper.protocol import BOUNDS, TELLING_POINTS, paper_network, parser_for, print_trials


def main() -> None:
    parser = parser_for("bench.paper", __doc__)
    parser.add_argument("out", type=Path, help="the folder for the trials and pictures")
    parser.add_argument("--over", choices=BOUNDS, help="run only this sweep")
    parser.add_argument("--trials", type=int, default=100, help="networks in each sweep (%(default)s)")
    parser.add_argument("--points", action="store_true", help="train only at a few telling points")
    parser.add_argument("--jobs", type=int, default=-1, help="worker processes (one for each core)")
    parser.add_argument("--scheduler", help="the address of a Dask scheduler")
    args = parser.parse_args()
    X, y, X_test, y_test = mnist(args.data)
    network = paper_network(args.width, args.patience, args.max_epochs)
    where = dict(n_jobs=args.jobs, scheduler=args.scheduler, progress=True)
    sweep = partial(run_sweep, network, X, y, X_test=X_test, y_test=y_test, **where)
    try:
        for over in [args.over] if args.over else BOUNDS:
            if args.points:
                print_trials(sweep(over=over, points=TELLING_POINTS[over], folder=args.out / f"{over}-points"))
                continue
            check_plot_path(picture := args.out / f"{over}.png")
            result = sweep(over=over, n_trials=args.trials, bounds=BOUNDS[over], folder=args.out / over)
            plot_sweep(result, picture, error="test")
            print_findings(result)
    except (ValueError, OSError, ImportError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
