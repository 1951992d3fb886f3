"""The parts of `scripts/bench_sweep.py`."""
