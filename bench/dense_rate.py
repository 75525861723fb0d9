"""The dense tile's rate beside NumPy's BLAS, on the layers of a 784-2000-2000-10 network: python -m bench.dense_rate

auxcore is timed through its public calls, so its times include reading the input and, in a step, the activations, the
loss and the update. BLAS does the bare products, into arrays that exist already.
"""

import time
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from auxcore import SGD, Examples, Layer, Network, Trainer
from auxcore._core import runtime

BATCH, STEPS, SECONDS = 128, 8, 0.4
WIDTHS = (784, 2000, 2000, 10)
Product = tuple[np.ndarray, np.ndarray]
random = np.random.default_rng(0)


def best_time(work: Callable[[], object]) -> float:
    time.sleep(0.3)  # the other library's idle threads stop spinning
    times: list[float] = []
    while sum(times) < SECONDS or len(times) < 3:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def blas_time(products: list[Product]) -> float:
    """The better of A B and its transpose, B' A'."""

    def timed(pairs: list[Product]) -> float:
        outs = [a @ b for a, b in pairs]
        return best_time(lambda: [np.matmul(*pair, out=out) for pair, out in zip(pairs, outs, strict=True)])

    return min(timed(products), timed([(b.T, a.T) for a, b in products]))


def matrix(*shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def cases() -> Iterator[tuple[str, list[Product], float]]:
    """A name, its products, and auxcore's time."""
    step: list[Product] = []
    for inputs, units in pairwise(WIDTHS):
        x, weights, delta = matrix(BATCH, inputs), matrix(inputs, units), matrix(BATCH, units)
        step += [(x, weights), (x.T, delta), *([(delta, weights.T)] if step else [])]
        if units != WIDTHS[-1]:
            network = Network(inputs, [Layer(units, "identity")], seed=0)
            yield f"forward {inputs} x {units}", [(x, weights)], best_time(lambda n=network, x=x: n.predict(x))
    layers = [*(Layer(units, "tanh") for units in WIDTHS[1:-1]), Layer(WIDTHS[-1], "softmax")]
    trainer = Trainer(Network(WIDTHS[0], layers, seed=0), SGD(), batch_size=BATCH)
    examples = Examples(matrix(STEPS * BATCH, WIDTHS[0]), random.integers(0, WIDTHS[-1], STEPS * BATCH))
    yield "training step", step, best_time(lambda: trainer.fit(examples)) / STEPS


def main() -> None:
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    print(f"{runtime.instruction_set()} against {blas['internal_api']} {blas['version']} ({blas.get('architecture')})")
    print(f"{'GFLOP/s, batch 128':22}{'threads':>8}{'auxcore':>9}{'BLAS':>7}{'ratio':>7}")
    for threads in sorted({1, runtime.thread_limit()}):
        with threadpool_limits(threads), runtime.override(tiles="dense", threads=threads):
            for name, products, ours in cases():
                work, theirs = sum(2e-9 * a.size * b.shape[1] for a, b in products), blas_time(products)
                print(f"{name:22}{threads:8}{work / ours:9.0f}{work / theirs:7.0f}{theirs / ours:7.2f}")


if __name__ == "__main__":
    main()
