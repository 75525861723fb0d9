"""onnxruntime, for prediction, with fixed shapes and all its graph optimizations."""

from collections.abc import Callable

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from bench.race.timing import time_calls
from bench.race.workload import Problem, Timing, Variant

Operation = tuple[str, list[np.ndarray]]  # an operator, and its inputs after the previous operator's output

_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "sigmoid": "Sigmoid", "identity": "Identity"}


def _session(chain: list[Operation], shape: tuple[int, int], threads: int) -> Callable[[np.ndarray], np.ndarray]:
    nodes = []
    constants: list[TensorProto] = []
    for index, (operator, arrays) in enumerate(chain):
        names = [f"constant{index}_{place}" for place in range(len(arrays))]
        constants += map(numpy_helper.from_array, arrays, names)
        nodes.append(helper.make_node(operator, [f"value{index}", *names], [f"value{index + 1}"]))
    first = helper.make_tensor_value_info("value0", TensorProto.FLOAT, shape)
    last = helper.make_tensor_value_info(f"value{len(chain)}", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "network", [first], [last], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    # It takes Dropout for a no-op, even in training mode.
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, disabled_optimizers=["EliminateDropout"])
    outputs = [last.name]
    return lambda x: session.run(outputs, {"value0": x})[0]


def predict(problem: Problem, variant: Variant) -> Timing:
    work, weights = problem.workload, problem.weights
    chain: list[Operation] = [("Gemm", list(weights[0]))]
    for layer, parameters in zip(work.hidden_layers, weights[1:], strict=True):
        chain.append((_ACTIVATIONS[layer.activation], []))
        if work.action == "sample":
            chain.append(("Dropout", [np.array(layer.dropout, np.float32), np.array(True)]))
        chain.append(("Gemm", list(parameters)))
    chain.append(("Softmax" if len(weights[-1][1]) > 1 else "Sigmoid", []))
    if work.action == "predict":
        return time_calls(problem, variant, _session(chain, (work.batch_size, work.sizes[0]), variant.threads))

    below_noise = _session(chain[:2], (work.batch_size, work.sizes[0]), variant.threads)
    one_sample = _session(chain[2:], (work.batch_size, work.sizes[1]), variant.threads)

    def sample(x: np.ndarray) -> np.ndarray:
        hidden = below_noise(x)
        return np.stack([one_sample(hidden) for _ in range(work.n_samples)])

    return time_calls(problem, variant, sample)
