"""A plain float64 NumPy implementation that every kernel is held against. It shares no code with the package."""

import numpy as np


def philox(counter, key):
    """Philox4x32-10 on four arrays of counter words."""
    c = [np.asarray(word, np.uint64) for word in np.broadcast_arrays(*counter)]
    k0, k1 = key & 0xFFFFFFFF, key >> 32
    for _ in range(10):
        p0, p2 = c[0] * np.uint64(0xD2511F53), c[2] * np.uint64(0xCD9E8D57)
        c = [(p2 >> 32) ^ c[1] ^ np.uint64(k0), p2 & 0xFFFFFFFF, (p0 >> 32) ^ c[3] ^ np.uint64(k1), p0 & 0xFFFFFFFF]
        k0, k1 = (k0 + 0x9E3779B9) & 0xFFFFFFFF, (k1 + 0xBB67AE85) & 0xFFFFFFFF
    return np.array(c, np.uint32)


def draw(neuron, seed, step, position, place, rows, units, sampling=False):
    """The r of each row and unit."""
    unit = np.arange(units)
    tag = step >> 32 | position << 12 | place << 28 | int(sampling) << 31
    row = np.arange(rows)[:, None]
    in_pairs = neuron.is_dropout and not sampling
    words = philox([unit // 64 * 16 + unit % 16, row // 2 if in_pairs else row, step & 0xFFFFFFFF, tag], seed)
    if in_pairs:
        words = np.where(row % 2, words << 16 | words >> 16, words)

    def word(which):
        return np.take_along_axis(words, np.broadcast_to(which, (1, rows, units)), 0)[0]

    own = unit // 16 % 4
    if neuron.distribution == "bernoulli":
        return (word(own) >> 8) / 2**24 < neuron.rate.astype(np.float32)
    if neuron.distribution == "uniform":
        return word(own).view(np.int32) / 2**31
    first, angle = word(own & 2), word(own | 1).view(np.int32) / 2**31 * np.pi / 2
    radius = np.sqrt(-2 * np.log(((first & 0x7FFFFFFF).astype(np.float32) + 1).astype(float) / 2**31))
    return radius * np.where(own % 2, np.sin(angle), np.where(first >> 31, -1, 1) * np.cos(angle))


def sigmoid(z):
    return np.exp(-np.logaddexp(0, -z))


def log_softmax(z):
    return z - np.logaddexp.reduce(z, axis=1, keepdims=True)


# Each gives the value and the slope.
ACTIVATIONS = {
    "identity": lambda z: (z, np.ones_like(z)),
    "relu": lambda z: (np.maximum(z, 0), 1.0 * (z > 0)),
    "sigmoid": lambda z: (sigmoid(z), sigmoid(z) * sigmoid(-z)),
    "tanh": lambda z: (np.tanh(z), 1 - np.tanh(z) ** 2),
    "silu": lambda z: (z * sigmoid(z), sigmoid(z) * (1 + z * sigmoid(-z))),
    "exp": lambda z: (np.exp(z), np.exp(z)),
    "softmax": lambda z: (np.exp(log_softmax(z)), None),
}


def kept_gain(neuron):
    return 1 / (1 - neuron.rate) if neuron.rescale else 1.0


def mean_activation(name, z, kicks):
    if not kicks:
        return ACTIVATIONS[name](z)[0]
    kick, rest = kicks[0], kicks[1:]
    return (1 - kick.rate) * mean_activation(name, z, rest) + kick.rate * mean_activation(name, z + kick.u, rest)


def predict(net, weights, X):
    h = np.asarray(X, float)
    for n in net.input_noise:
        if n.distribution == "bernoulli":
            h = h * kept_gain(n) * (1 - n.rate) if n.is_dropout else h + n.rate * n.u
    for layer, (W, b) in zip(net.layers, weights, strict=True):
        kicks = [n for n in layer.noise if n.distribution == "bernoulli" and not n.is_dropout]
        h = mean_activation(layer.activation, h @ W + b, kicks)
        for n in layer.noise:
            h = h * kept_gain(n) * (1 - n.rate) if n.is_dropout else h
    return h


def forward(net, weights, X, step, sampling=False, marginalize=False, level=lambda neuron: 1.0):
    """Each layer's input, each layer's slope, the last scores, the outputs, and the variance of the last input."""

    def r(neuron, position, place, like):
        return draw(neuron, net.seed, step, position, place, *like.shape, sampling)

    h, inputs, slopes, variance = np.asarray(X, float), [], [], None
    for place, n in enumerate(net.input_noise):
        h = h * ~r(n, 0, place, h) * kept_gain(n) if n.is_dropout else h + r(n, 0, place, h) * n.u * level(n)
    for position, (layer, (W, b)) in enumerate(zip(net.layers, weights, strict=True), 1):
        inputs.append(h)
        z = h @ W + b
        for place, n in enumerate(layer.noise):
            z = z if n.is_dropout else z + r(n, position, place, z) * n.u * level(n)
        h, slope = ACTIVATIONS[layer.activation](z)
        integrated = marginalize and position == len(net.layers) - 1
        keep = np.ones(layer.units)
        for place, n in enumerate(layer.noise):
            if n.is_dropout:
                factor = kept_gain(n) * (1 - n.rate if integrated else ~r(n, position, place, z))
                h, slope, keep = h * factor, slope * factor, keep * (1 - n.rate)
        if integrated:
            variance = np.where(keep > 0, (1 - keep) / np.maximum(keep, 1e-300), 0)
        slopes.append(slope)
    return inputs, slopes, z, h, variance


def loss_terms(loss, z, y, slope, t):
    """The loss of each cell, and its gradient by the score."""
    e, smoothing = y - t, loss.label_smoothing
    if loss.name == "softmax_cross_entropy":
        t = (1 - smoothing) * t + smoothing * t.mean(axis=1, keepdims=True)
        return -t * log_softmax(z), y * t.sum(axis=1, keepdims=True) - t
    if loss.name == "binary_cross_entropy":
        t = (1 - smoothing) * t + smoothing / 2
        return np.logaddexp(0, z) - t * z, y - t
    if loss.name == "poisson":
        return e + t * (np.log(np.maximum(t, 1e-300)) - z), e
    if loss.name == "huber":
        d = np.array(loss.delta)
        return np.where(abs(e) < d, e**2 / 2, d * (abs(e) - d / 2)), np.clip(e, -d, d) * slope
    if loss.name == "quantile":
        q = np.array(loss.quantile)
        return np.maximum(-q * e, (1 - q) * e), np.where(e > 0, 1 - q, -q) * slope
    return e**2, 2 * e * slope


def loss_and_gradient(net, weights, X, t, loss, sample_weight=None, step=0, marginalize=False, **options):
    """`sample_weight` is taken as it is, not normalised."""
    inputs, slopes, z, y, ratio = forward(net, weights, X, step, marginalize=marginalize, **options)
    t = np.eye(z.shape[1])[t] if t.ndim == 1 else t
    share = (np.ones(len(z)) if sample_weight is None else sample_weight)[:, None] / len(z)
    cells, delta = (np.where(np.isnan(t), 0, term) * share for term in loss_terms(loss, z, y, slopes[-1], t))
    value, gradient = cells.sum(), []
    for index in reversed(range(len(weights))):
        h, W = inputs[index], weights[index][0]
        dW, db, dh = h.T @ delta, delta.sum(axis=0), delta @ W.T
        if ratio is not None:
            value += (share * ratio * h**2 @ W**2).sum()
            dW += 2 * W * (share * ratio * h**2).sum(axis=0)[:, None]
            dh += 2 * share * ratio * h * (W**2).sum(axis=1)
        gradient.insert(0, (dW, db))
        delta, ratio = dh * slopes[index - 1] if index else None, None
    return value, gradient


def optimizer_step(optimizer, state, g, count):
    """The step before the learning rate. `state` is updated in place."""
    name = type(optimizer).__name__
    if name == "SGD":
        state[0] = optimizer.momentum * state[0] + g
        return g + optimizer.momentum * state[0] if optimizer.nesterov else state[0]
    if name == "Adam":
        state[0] = optimizer.beta1 * state[0] + (1 - optimizer.beta1) * g
        state[1] = optimizer.beta2 * state[1] + (1 - optimizer.beta2) * g**2
        mean, square = state[0] / (1 - optimizer.beta1**count), state[1] / (1 - optimizer.beta2**count)
        return mean / (np.sqrt(square) + optimizer.epsilon)
    state[0] = optimizer.rho * state[0] + (1 - optimizer.rho) * g**2
    step = g * np.sqrt((state[1] + optimizer.epsilon) / (state[0] + optimizer.epsilon))
    state[1] = optimizer.rho * state[1] + (1 - optimizer.rho) * step**2
    return step


def train(trainer, X, t, epochs=1, sample_weight=None, schedule=lambda progress: 1.0):
    """Unshuffled training from the network's present weights. Returns the weights and each epoch's loss."""
    net, optimizer, size = trainer.network, trainer.optimizer, trainer.batch_size
    weights = [[part.astype(float) for part in layer] for layer in net.get_weights()]
    average = [[part.copy() for part in layer] for layer in weights]
    states = [[[0.0, 0.0] for _ in layer] for layer in weights]
    weight = np.ones(len(X)) if sample_weight is None else sample_weight / sample_weight.mean()
    batches = [slice(start, start + size) for start in range(0, len(X), size)]
    losses = np.zeros(epochs)
    for step, rows in enumerate(batches * epochs):
        progress = step / (len(batches) * epochs)
        value, gradient = loss_and_gradient(
            net, weights, X[rows], t[rows], trainer.loss, weight[rows], step, trainer.marginalize,
            level=lambda neuron, at=progress: neuron.schedule(at) if neuron.schedule else 1.0,
        )  # fmt: skip
        losses[step // len(batches)] += value * len(X[rows]) / len(X)
        rate, mix = optimizer.learning_rate * schedule(progress), max(1 - trainer.average_weights, 10 / (step + 10))
        for layer, grads, state, mean in zip(weights, gradient, states, average, strict=True):
            layer[0] *= 1 - rate * optimizer.weight_decay
            for part in range(2):
                layer[part] -= rate * optimizer_step(optimizer, state[part], grads[part], step + 1)
            if trainer.max_norm:
                layer[0] /= np.maximum(1, np.linalg.norm(layer[0], axis=0) / trainer.max_norm)
            for part in range(2):
                mean[part] += mix * (layer[part] - mean[part])
    return average, losses
