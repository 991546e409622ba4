"""The parts of `benchmarks/run.py`. `worker.py` and the `with_*.py` modules run in each library's own environment."""
