"""Who races, and in which variants. Each `with_*` module has `fit` or `predict`: (problem, variant) -> Timing."""

from dataclasses import replace
from importlib import import_module
from itertools import product

from bench.race.worker import peak_bytes, run_isolated
from bench.race.workload import Problem, Timing, Variant

CONTENDERS = ("auxcore", "jax", "torch", "torch-compile", "sklearn", "numpy", "onnxruntime")

_SMALL_STEP = 5_000_000  # multiply-adds in a forward pass, below which more threads may cost more than they give
_CLEARLY_SLOWER = 1.3


def variants_of(contender: str, problem: Problem, threads: int) -> list[Variant]:
    """Every way worth trying, the likeliest first; none if the contender cannot do this work."""
    work = problem.workload
    if contender == "auxcore":
        return [Variant(threads)]
    if work.action == "fit" and contender in ("numpy", "onnxruntime"):
        return []
    if contender == "sklearn" and (
        work.action == "sample"
        or work.task in ("autoencoder", "hasher")
        or work.activation == "silu"
        or work.marginalize
        or (work.action == "fit" and work.solver == "adadelta")
    ):
        return []

    forms = ["sparse", "densified"] if problem.is_sparse else [""]
    counts = [1, threads] if threads > 1 and work.n_weights * work.batch_size < _SMALL_STEP else [threads]
    generators = [""]
    if contender == "jax":  # of its six, Philox draws masks fastest, and either may win at Gaussian noise
        generators = ["philox2x32", "threefry2x32"] if work.noise_std else ["philox2x32"]
    return [Variant(*choice, compiled=contender == "torch-compile") for choice in product(counts, forms, generators)]


def time_variant(contender: str, problem: Problem, variant: Variant) -> Timing:
    is_peer = contender != "auxcore"
    # It makes NumPy's prediction up to 2.7× as fast. In training it only raised the peers' peak memory.
    tuned = is_peer and problem.workload.action != "fit"
    own = replace(problem, pickled_network=b"") if is_peer else replace(problem, weights=[])  # one copy in its peak
    timing: Timing = run_isolated(variant.threads, __name__, "run_variant", contender, own, variant, keep_freed=tuned)
    return timing


def race(contender: str, problem: Problem, threads: int) -> tuple[Variant, Timing] | None:
    """The contender's fastest variant, or None if it cannot do this work."""
    best: tuple[Variant, Timing] | None = None
    for variant in variants_of(contender, problem, threads):
        hopeless = _CLEARLY_SLOWER * best[1].seconds if best else float("inf")
        timing = time_variant(contender, problem, replace(variant, give_up_above=hopeless))
        notes = [timing.variant, variant.form, variant.generator, "1 thread" if variant.threads < threads else ""]
        timing.variant = ", ".join(filter(None, notes))
        timing.runs = [timing.seconds]
        if best is None or timing.seconds < best[1].seconds:
            best = variant, timing
    return best


def run_variant(contender: str, problem: Problem, variant: Variant) -> Timing:
    module = import_module(f"{__name__}.with_{contender.removesuffix('-compile')}")
    timing: Timing = (module.fit if problem.workload.action == "fit" else module.predict)(problem, variant)
    timing.peak_bytes = timing.peak_bytes or peak_bytes()
    return timing
