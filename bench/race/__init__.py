"""Races auxcore against other libraries doing the same work: `python -m bench.race --help`."""
