"""Measurements on real processes. Run one with `.venv/bin/python -m benchmarks.NAME`."""
