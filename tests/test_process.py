"""Living in someone else's process: signals, forks, threads, imports and the floating-point mode."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from small_networks import classifier, labelled, weights_of
from threadpoolctl import threadpool_limits

from auxcore import SGD, Adadelta, Adam, Layer, Network, Trainer
from auxcore._core import runtime

TRAIN = """
def train():
    from small_networks import classifier, labelled, weights_of
    from auxcore import Trainer
    from auxcore._core import runtime
    network, (X, y) = classifier(), labelled(300)
    with runtime.override(threads=2):
        Trainer(network).fit(X, y)
        return weights_of(network).tobytes() + network.predict(X).tobytes()
"""


def run_python(code, **environment):
    """The output of a new interpreter that has `train`. A hang fails by timing out."""
    setup = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n{TRAIN}\n"
    command = [sys.executable, "-c", setup + textwrap.dedent(code)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.fixture
def interrupt_after():
    """Ctrl-C after so many seconds of CPU time, which a busy machine does not stretch."""
    finished = threading.Event()

    # The kernel's own CPU timers count ticks, and threads that keep yielding can miss them all.
    def watch(deadline):
        while not finished.wait(0.005):
            if time.process_time() > deadline:
                return signal.raise_signal(signal.SIGUSR1)

    with ThreadPoolExecutor(1) as pool:
        before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
        yield lambda seconds: pool.submit(watch, time.process_time() + seconds)
        finished.set()
    signal.signal(signal.SIGUSR1, before)


def slow_network():
    return Network(6, [Layer(700, "tanh"), Layer(700, "tanh"), Layer(3, "softmax")], seed=0)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_fit_inside_its_epoch_and_leaves_it_usable(interrupt_after, threads):
    trainer = Trainer(slow_network(), batch_size=4)
    X, y = np.ones((100_000, 6), np.float32), np.zeros(100_000, int)
    interrupt_after(0.2)
    with runtime.override(threads=threads), pytest.raises(KeyboardInterrupt):
        trainer.fit(X, y)
    steps = trainer.steps_taken
    assert 0 < steps < len(X) / 4 / 2
    assert trainer.network.predict(X[:1]).argmax() == 0
    trainer.fit(X[:4], y[:4])
    assert trainer.steps_taken == steps + 1


def test_ctrl_c_after_a_blow_up_leaves_no_nan(interrupt_after):
    trainer = Trainer(slow_network(), SGD(1e39), batch_size=4)
    interrupt_after(0.2)
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(np.ones((100_000, 6), np.float32), np.zeros(100_000, int))
    assert_array_equal(weights_of(trainer.network), weights_of(slow_network()))


def test_ctrl_c_stops_a_long_prediction(interrupt_after):
    """The bad last row would raise ValueError if the pass got that far."""
    network, X = slow_network(), np.ones((1_000_000, 6), np.float32)
    X[-1] = np.nan
    interrupt_after(0.05)
    with pytest.raises((KeyboardInterrupt, ValueError)) as caught:
        network.predict(X)
    assert caught.type is KeyboardInterrupt
    assert not any("cell" in entry.name for entry in caught.traceback)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_prediction_of_several_rounds_equals_its_rows_in_small_pieces(threads):
    """A long pass stops every 0.2 s to look for Ctrl-C, and must go on where it left off."""
    network, (X, _) = slow_network(), labelled(40_001, seed=threads)
    with runtime.override(threads=threads):
        whole = network.predict(X)
    assert_array_equal(whole, np.concatenate([network.predict(piece) for piece in np.array_split(X, 400)]))


def test_a_forked_child_trains_to_the_same_bits():
    code = """
        import multiprocessing
        in_parent = train()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply(train) == in_parent == train())
    """
    assert run_python(code) == "True"


def test_a_process_limited_to_one_thread_gives_the_bits_of_an_unlimited_one():
    code = "import hashlib; print(hashlib.sha256(train()).hexdigest())"
    assert run_python(code, OMP_THREAD_LIMIT="1") == run_python(code)


def test_many_threads_may_use_one_network():
    network, (X, _) = classifier(), labelled(2000)

    def work(seed):
        return np.stack([network.predict(X[seed:]), *network.sample(X[seed:], 3, seed=seed)])

    with ThreadPoolExecutor(6) as pool, runtime.override(threads=2):
        together = list(pool.map(work, range(24)))
        unseeded = list(pool.map(lambda _: network.sample(X, 1).tobytes(), range(24)))
    for seed, result in enumerate(together):
        assert_array_equal(result, work(seed))
    assert len(set(unseeded)) == 24


@pytest.mark.parametrize("threads", [2, 7, None])
def test_threads_that_share_a_few_rows_give_the_same_bits_and_errors(threads):
    network, (X, _) = slow_network(), labelled(100)
    together = network.predict(X)
    with ThreadPoolExecutor(3) as pool, runtime.override(threads=threads):
        assert_array_equal(np.concatenate(list(pool.map(network.predict, np.split(X, [1, 2, 5, 12, 28])))), together)
        with pytest.raises(ValueError, match="NaN"):
            network.predict(np.full((1, 6), np.nan))


def test_the_default_thread_count_follows_threadpoolctl():
    with threadpool_limits(1):
        assert runtime.thread_limit() == 1
        assert runtime.thread_limit(3) == (3 if runtime.OPENMP else 1)


def test_the_default_thread_count_stays_within_the_cpus_allowed():
    code = "from auxcore._core import runtime; print(runtime.thread_limit())"
    assert run_python(code, OMP_NUM_THREADS="64", LOKY_MAX_CPU_COUNT="1") == "1"  # joblib treats this as a quota


def keeps_denormals():
    return (np.float32(2**-126) * np.float32(0.5)).view(np.int32) != 0


@pytest.mark.skipif(len(runtime.instruction_sets()) == 1, reason="Only x86-64 and Arm flush denormals.")
@pytest.mark.parametrize(
    "optimizer", [SGD(momentum=0.5), Adam(beta1=0.5, beta2=0.5), Adadelta(rho=0.5, weight_decay=0.1)]
)
@pytest.mark.parametrize("threads", [1, 2])
def test_every_worker_flushes_denormals_and_the_caller_does_not(optimizer, threads):
    trainer, y = Trainer(Network(64, [Layer(20, "identity")], seed=0), optimizer, batch_size=1), np.ones((135, 20))
    with runtime.override(threads=threads):
        trainer.fit(np.ones((1, 64)), y[:1])
        assert trainer.get_state()["slot0.0.weights"].all()
        trainer.fit(np.zeros((135, 64)), y)  # 135 halvings end among the denormals
        trainer.network.predict(np.ones((9, 64)))
        with pytest.raises(ValueError, match="NaN"):
            trainer.network.predict(np.full((9, 64), np.nan))
    assert keeps_denormals()
    assert not trainer.get_state()["slot0.0.weights"].any()


def test_importing_loads_only_numpy_and_changes_no_process_state():
    code = """
        import os, signal, warnings, numpy as np
        def state():
            tiny = (np.float32(2**-126) * np.float32(0.5)).view(np.int32)
            return dict(os.environ), signal.getsignal(signal.SIGINT), np.geterr(), list(warnings.filters), tiny
        modules, before = set(sys.modules), state()
        from auxcore import AuxiliaryNeuron, Dropout, Gaussian, Layer, Network, Trainer
        assert state() == before
        new = {name.partition(".")[0] for name in set(sys.modules) - modules} - sys.stdlib_module_names
        print(sorted(name for name in new - {"numpy"} if "cython" not in name and "cyutility" not in name))
    """
    assert run_python(code) == "['auxcore']"


def test_the_environment_may_choose_an_older_instruction_set():
    code = "train(); from auxcore._core import runtime; print(runtime.instruction_set())"
    assert run_python(code, AUXCORE_ISA="portable") == "portable"


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed.")
@pytest.mark.parametrize("imports", ["torch, auxcore", "auxcore, torch"])
def test_pytorch_may_be_imported_before_or_after(imports):
    code = f"""
        import {imports}
        torch.set_num_threads(2)
        first = train()
        total = (torch.ones(300, 300) @ torch.ones(300, 300)).double().sum().item()
        print(total == 300**3 and train() == first)
    """
    assert run_python(code) == "True"


@pytest.mark.parametrize("limit", ["1", "2"])
def test_a_team_smaller_than_asked_gives_the_same_bits(limit):
    code = """
    from small_networks import labelled, weights_of
    from auxcore import Layer, Network, Trainer
    from auxcore._core import runtime
    (X, y), results = labelled(50), set()
    for threads in (1, 3, 8):
        network = Network(X.shape[1], [Layer(300), Layer(300), Layer(3, "softmax")], seed=0)
        with runtime.override(threads=threads):
            Trainer(network, batch_size=9).fit(X, y)
        results.add(weights_of(network).tobytes())
    print(len(results))
    """
    assert run_python(code, OMP_THREAD_LIMIT=limit) == "1"
