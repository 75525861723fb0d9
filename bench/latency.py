"""Times `predict` on one row, beside scikit-learn's MLP of the same shape.

    python bench/latency.py

The data are random, since the time depends on the shapes alone. auxcore's times include its scaling of the inputs.
"""

import statistics
import timeit
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from auxcore import AuxMLPClassifier, AuxMLPRegressor

ROUNDS, CALLS = 9, 40


def compare(name, ours, theirs, X, y):
    """Each call gets another row, and the two take turns, so that a busy moment slows both."""
    rows = [X[number : number + 1] for number in range(CALLS)]
    models = [ours.fit(X, y), theirs.fit(X, y)]

    def predict_each(model):
        for row in rows:
            model.predict(row)

    rounds = [[timeit.timeit(partial(predict_each, model), number=1) for model in models] for _ in range(ROUNDS)]
    our_time, their_time = (statistics.median(times) / CALLS * 1e6 for times in zip(*rounds, strict=True))
    print(f"| {name} | {our_time:.1f} | {their_time:.1f} | {their_time / our_time:.1f} |")


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    random = np.random.default_rng(0)
    y = np.arange(500) % 10
    print("| One row | auxcore, µs | scikit-learn, µs | Ratio |\n| --- | ---: | ---: | ---: |")
    for columns, hidden in (20, (100,)), (20, (256, 256)), (54, (256, 256, 256)), (784, (512, 512)):
        X = random.normal(size=(len(y), columns)).astype(np.float32)
        for task, *pair in (
            ("classifier", AuxMLPClassifier, MLPClassifier),
            ("regressor", AuxMLPRegressor, MLPRegressor),
        ):
            models = (make(hidden_layer_sizes=hidden, max_iter=1, random_state=0) for make in pair)
            compare(f"Array, {task}, {'-'.join(map(str, (columns, *hidden)))}", *models, X, y)

    frame = pd.DataFrame(random.normal(size=(len(y), 20))).add_prefix("x")
    ours, theirs = (make((256, 256), max_iter=1, random_state=0) for make in (AuxMLPClassifier, MLPClassifier))
    compare("DataFrame, 20 numbers", ours, theirs, frame, y)
    text = list(frame)[:5]
    frame[text] = random.choice(list("abcdef"), (len(y), len(text)))
    encoder = make_column_transformer((OneHotEncoder(), text), remainder=StandardScaler())
    compare("DataFrame, 15 numbers and 5 texts (pipeline)", ours, make_pipeline(encoder, theirs), frame, y)


if __name__ == "__main__":
    main()
