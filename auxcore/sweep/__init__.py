"""Map the validation error over each layer's dropout rate or noise level. See docs/sweeps.md."""

from auxcore.sweep.results import SweepResult, Trial
from auxcore.sweep.running import run_sweep

__all__ = ["SweepResult", "Trial", "run_sweep"]
