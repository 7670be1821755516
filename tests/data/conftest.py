import gzip
import pickle
import struct

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets
from torchvision.datasets.utils import calculate_md5

from uq_bench.data.module import ImageDataModule
from uq_bench.data.sources.folder import Folder
from uq_bench.data.sources.source import LabelledImages, Source, Storage
from uq_bench.data.splits import StoredSplit


class InMemorySource(Source):
    def __init__(self, parts, framing=None):
        super().__init__("sample", Storage(None), framing)
        self.parts = parts

    location = "memory"

    def has(self, part):
        return part in self.parts

    def read(self, part):
        return self.parts[part]


@pytest.fixture(scope="session")
def random_pixels():
    return lambda *shape, seed=0: np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


@pytest.fixture(scope="session")
def make_split(random_pixels):
    """A factory of splits with random or constant images and cyclic labels."""

    def make(count, shape=(3, 4, 4), classes="ab", value=None, seed=0):
        pixels = random_pixels(count, *shape[1:], shape[0], seed=seed)
        if value is not None:
            pixels[:] = value
        labels = np.arange(count) % len(classes)
        return StoredSplit.from_images("test", LabelledImages(pixels, labels, list(classes)))

    return make


@pytest.fixture(scope="session")
def make_task(make_split):
    """A factory of tasks, given the size of each part of the source."""

    def make(sizes, shape=(3, 2, 2), names="abcd", framing=None, **options):
        parts = {
            part: make_split(count, shape, names, seed=100 + index).images
            for index, (part, count) in enumerate(sizes.items())
        }
        return ImageDataModule(InMemorySource(parts, framing), **options)

    return make


@pytest.fixture(scope="session")
def read_floats():
    return lambda split: torch.cat(list(split.iterate_batches(torch.device("cpu"))))


@pytest.fixture(scope="session")
def read_pixels():
    return lambda split: next(split.iterate_pixels([slice(None)])).numpy()


@pytest.fixture(scope="session")
def get_image_set(read_floats):
    """A function that returns the set of a split's images, as bytes."""
    return lambda split: {image.numpy().tobytes() for image in read_floats(split)} if len(split) else set()


@pytest.fixture
def storage(tmp_path):
    return Storage(tmp_path)


@pytest.fixture
def save_image(tmp_path):
    """A function that writes an image or array to a path below `tmp_path`."""

    def write(name, image, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
        return path

    return write


@pytest.fixture
def write_tree(save_image, random_pixels):
    """A function that writes `count` distinct images to each of `directories`."""

    def write(*directories, count=2, shape=(6, 6, 3)):
        for directory in directories:
            for index, pixels in enumerate(random_pixels(count, *shape, seed=list(directory.encode()))):
                save_image(f"{directory}/{index}.png", pixels)

    return write


@pytest.fixture
def make_folder_source(storage):
    return lambda size=None, framing=None: Folder("folder", storage, framing, root=storage.root, size=size)


@pytest.fixture
def write_idx(tmp_path):
    def write(prefix, pixels, labels, suffix=""):
        for file_type, array in {"images-idx3": pixels, "labels-idx1": np.array(labels, np.uint8)}.items():
            content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
            path = tmp_path / f"{prefix}-{file_type}-ubyte{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(gzip.compress(content) if suffix else content)

    return write


@pytest.fixture
def write_cifar(tmp_path, monkeypatch, random_pixels):
    """A function that writes CIFAR files, patches their checksums and returns the arrays by part."""

    def write(official=datasets.CIFAR10, per_file=20):
        directory = tmp_path / official.base_folder
        directory.mkdir()

        def dump(name, content):
            (directory / name).write_bytes(pickle.dumps(content, protocol=2))
            return calculate_md5(directory / name)

        is_cifar100 = official is datasets.CIFAR100
        names = [f"class {label}" for label in range(100 if is_cifar100 else 10)]
        meta_checksum = dump(official.meta["filename"], {official.meta["key"]: names})
        monkeypatch.setattr(official, "meta", official.meta | {"md5": meta_checksum})
        written = {}
        for part in ("train", "test"):
            files = [name for name, _ in getattr(official, f"{part}_list")]
            pixels = random_pixels(len(files) * per_file, 32, 32, 3, seed=len(part))
            labels = np.arange(len(pixels)) * 7 % len(names)
            rows = pixels.transpose(0, 3, 1, 2).reshape(len(files), per_file, -1)  # red, green, then blue
            checksums = [
                [
                    name,
                    dump(
                        name,
                        {"data": data, "fine_labels" if is_cifar100 else "labels": batch_labels.tolist()},
                    ),
                ]
                for name, data, batch_labels in zip(files, rows, labels.reshape(len(files), -1), strict=True)
            ]
            monkeypatch.setattr(official, f"{part}_list", checksums)
            written[part] = pixels, labels
        return written

    return write
