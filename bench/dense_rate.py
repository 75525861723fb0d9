"""The dense tile's rate beside NumPy's BLAS, on the layers of a 784-2000-2000-10 network: python -m bench.dense_rate

auxcore is timed through its public calls, so its times include reading the input and, in a step, the activations, the
loss and the update. BLAS does the bare products, into arrays that exist already.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from auxcore import SGD, Examples, Layer, Network, Trainer
from auxcore._core import runtime

BATCH, STEPS, SECONDS, TURNS = 128, 8, 0.4, 7
WIDTHS = (784, 2000, 2000, 10)
Product = tuple[np.ndarray, np.ndarray]
Work = Callable[[], object]
random = np.random.default_rng(0)


def best_time(work: Work) -> float:
    time.sleep(0.3)  # the other library's idle threads stop spinning
    times: list[float] = []
    while sum(times) < SECONDS or len(times) < 3:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def blas_work(products: list[Product]) -> Work:
    outs = [a @ b for a, b in products]
    return lambda: [np.matmul(*pair, out=out) for pair, out in zip(products, outs, strict=True)]


def best_times(work: Work, repeats: int, products: list[Product]) -> tuple[float, float]:
    """auxcore's, and BLAS's for the better of A B and its transpose, B' A'. They take turns, since load drifts."""
    works = work, blas_work(products), blas_work([(b.T, a.T) for a, b in products])
    ours, *theirs = np.min([[best_time(each) for each in works] for _ in range(TURNS)], axis=0)
    return ours / repeats, min(theirs)


def matrix(*shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def cases() -> Iterator[tuple[str, list[Product], Work, int]]:
    """A name, its products, auxcore's call, and how many times the call does them."""
    step: list[Product] = []
    for inputs, units in pairwise(WIDTHS):
        x, weights, delta = matrix(BATCH, inputs), matrix(inputs, units), matrix(BATCH, units)
        step += [(x, weights), (x.T, delta), *([(delta, weights.T)] if step else [])]
        if units != WIDTHS[-1]:
            network = Network(inputs, [Layer(units, "identity")], seed=0)
            yield f"forward {inputs} x {units}", [(x, weights)], partial(network.predict, x), 1
    layers = [*(Layer(units, "tanh") for units in WIDTHS[1:-1]), Layer(WIDTHS[-1], "softmax")]
    trainer = Trainer(Network(WIDTHS[0], layers, seed=0), SGD(), batch_size=BATCH)
    examples = Examples(matrix(STEPS * BATCH, WIDTHS[0]), random.integers(0, WIDTHS[-1], STEPS * BATCH))
    yield "training step", step, partial(trainer.fit, examples), STEPS


def main() -> None:
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    print(f"{runtime.instruction_set()} against {blas['internal_api']} {blas['version']} ({blas.get('architecture')})")
    print(f"{'GFLOP/s, batch 128':22}{'threads':>8}{'auxcore':>9}{'BLAS':>7}{'ratio':>7}")
    for threads in sorted({1, runtime.thread_limit()}):
        with threadpool_limits(threads), runtime.override(tiles="dense", threads=threads):
            for name, products, call, repeats in cases():
                work = sum(2e-9 * a.size * b.shape[1] for a, b in products)
                ours, theirs = best_times(call, repeats, products)
                print(f"{name:22}{threads:8}{work / ours:9.0f}{work / theirs:7.0f}{theirs / ours:7.2f}")


if __name__ == "__main__":
    main()
