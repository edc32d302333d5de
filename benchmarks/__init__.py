"""Benchmarks. Run them from the repository's root, with nothing else running: python -m benchmarks.speed."""

import os

# Set before NumPy loads: idle BLAS threads spin, and would count as CPU time.
for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(_name, "1")
