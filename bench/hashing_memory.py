"""The default hasher's peak memory and time on a large synthetic corpus (Linux only). The peak includes the corpus."""

import argparse
import time

import numpy as np
from scipy import sparse

from auxcore import SemanticHasher
from bench.race.worker import peak_bytes

TOPICS = 100


def corpus(n_rows: int, n_words: int, length: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Word counts by Zipf's law, and topics. A fifth of a document's words follow its topic's own ranking."""
    random = np.random.default_rng(0)
    topics = random.integers(TOPICS, size=n_rows)
    blocks = []
    for block in np.array_split(topics, max(n_rows // 5000, 1)):
        ranks = (n_words ** random.random((len(block), length))).astype(np.int32) - 1
        ranks[:, : length // 5] += (block[:, None] + 1) * (n_words // (TOPICS + 1))
        starts = np.arange(len(block) + 1, dtype=np.int32) * length
        entries = np.ones(ranks.size, np.float32), ranks.ravel() % n_words, starts
        blocks.append(sparse.csr_array(entries, (len(block), n_words)))
        blocks[-1].sum_duplicates()
    return sparse.vstack(blocks), topics


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.hashing_memory", description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--columns", type=int, default=50_000)
    parser.add_argument("--length", type=int, default=100, help="words in a document")
    parser.add_argument("--bits", type=int, default=32)
    args = parser.parse_args()
    X, topics = corpus(args.rows, args.columns, args.length)
    print(f"{X.shape[0]:,} x {X.shape[1]:,}, {X.nnz:,} entries; peak before training {peak_bytes() / 1e6:.0f} MB")
    start = time.process_time()
    hasher = SemanticHasher(n_bits=args.bits, random_state=0).fit(X)
    fitted = time.process_time()
    codes = hasher.transform(X)
    print(
        f"{hasher.n_iter_} epochs in {fitted - start:.0f} CPU s, encoding in {time.process_time() - fitted:.1f} CPU s"
    )
    print(f"peak {peak_bytes() / 1e6:.0f} MB")
    nearest = [np.bitwise_count(codes[100:] ^ code).sum(axis=1).argmin() for code in codes[:100]]
    print(f"{(topics[100:][nearest] == topics[:100]).sum()} of 100 documents have a nearest code of their own topic")


if __name__ == "__main__":
    main()
