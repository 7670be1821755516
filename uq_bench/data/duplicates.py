"""Content hashes for duplicate detection, computed on the preprocessed pixels that a network receives."""

__lazy_modules__ = ["scipy.sparse", "scipy.sparse.csgraph"]

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from uq_bench.core.cache import Cache
from uq_bench.data.sources.pixel_values import hash_images
from uq_bench.data.sources.streaming import ImageFiles
from uq_bench.data.splits import OodSplit, Split, StoredSplit


def get_content_hashes(split: Split, cache: Cache) -> np.ndarray:
    """Return one hash per image of `split`. Subsets of one part of a dataset share a store entry."""
    if isinstance(split, OodSplit) and split.original.shape == split.shape:
        split = split.original
    if not isinstance(split, StoredSplit):
        return _load_hashes(split, split.fingerprint, cache)
    if isinstance(pixels := split.images.pixels, ImageFiles):
        assert pixels.content_hashes is not None
        return pixels.content_hashes[split.rows]
    return _load_hashes(split, split.images.fingerprint, cache)[split.rows]


def compute_split_units(split: StoredSplit, cache: Cache) -> np.ndarray:
    """Return a value for each image, equal for the images that must stay in one split.

    Those are the images of one group, identical images, and the groups that identical images connect.
    """
    hashes = get_content_hashes(split, cache)
    if split.images.groups is None:
        return hashes
    hash_nodes, group_nodes = (
        np.unique(values, return_inverse=True)[1] for values in (hashes, split.images.groups[split.rows])
    )
    count = len(split)
    graph = coo_array((np.ones(count, bool), (hash_nodes, count + group_nodes)), shape=(2 * count, 2 * count))
    return connected_components(graph, directed=False)[1][hash_nodes]


def _load_hashes(split: Split, fingerprint: str, cache: Cache) -> np.ndarray:
    """Return the cached hashes of `split`. For a `StoredSplit`, they cover its entire dataset part."""

    def compute_hashes() -> dict[str, np.ndarray]:
        if isinstance(split, StoredSplit):
            assert not isinstance(split.images.pixels, ImageFiles)
            return {"hashes": hash_images(split.images.pixels)}
        batches = (batch.permute(0, 2, 3, 1).numpy() for batch in split.iterate_batches(torch.device("cpu")))
        return {"hashes": np.concatenate([hash_images(batch) for batch in batches])}

    identity = ["content hashes", fingerprint]
    return cache("checks", f"{split.name} hashes", identity, [__name__], compute_hashes)["hashes"]
