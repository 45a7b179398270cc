"""Benchmarks that compare kubefront with its peers in one run. Each module with a `run` is an area."""
