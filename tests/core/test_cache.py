import numpy as np

from uq_bench.core.cache import ChunkedArray, compute_uncached


def test_uncached_computation_concatenates_chunks():
    chunks = (np.array(chunk) for chunk in ([0, 1], [2]))
    arrays = compute_uncached(
        "stage", "name", None, [], lambda: {"rows": ChunkedArray(3, chunks), "whole": np.array([7])}
    )
    assert {name: array.tolist() for name, array in arrays.items()} == {"rows": [0, 1, 2], "whole": [7]}
