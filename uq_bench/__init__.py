"""Benchmark uncertainty methods for image classifiers."""

# Imported on first use, so that the command line starts without the numerical libraries.
__lazy_modules__ = [
    "uq_bench",
    "uq_bench.api.evaluation",
    "uq_bench.api.fitting",
    "uq_bench.serialization.loading",
]

from uq_bench import metrics
from uq_bench.api.evaluation import compare, evaluate
from uq_bench.api.fitting import fit
from uq_bench.core.errors import UserError
from uq_bench.serialization.loading import load

__all__ = ["UserError", "compare", "evaluate", "fit", "load", "metrics"]
