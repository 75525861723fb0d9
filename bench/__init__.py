"""Benchmarks and experiments. Each script takes a folder of public data as an argument."""
