"""Values that no release may change: the networks' settings digests, and what the random seeds decide.

`fixtures/golden.npz` holds what these functions returned at commit 5b742bd. Never write it again.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from uq_bench.config.sweep import SweepSpec
from uq_bench.data.loaders import ShuffledBatches
from uq_bench.data.splits import NoiseSplit
from uq_bench.pipeline.context import RunContext

GOLDEN_PATH = Path(__file__).parent / "fixtures" / "golden.npz"
CPU = torch.device("cpu")
FOLDER = "dataset=folder dataset.root=data/imagenet/train backbone=mlp"
IMPORTED = "backbone.hidden=[4] backbone.weights=weights.safetensors backbone.mean=0.5 backbone.std=0.25"
NETWORKS = [
    *("seed=0", "seed=1", "trainer.precision=bf16", "trainer=ddp", "dataset=moons", "dataset=blobs"),
    *(f"method={name}" for name in ("ensemble", "mc_dropout", "ll_dropout", "fvvc", "lvvc", "llla")),
    *(f"backbone={name}" for name in ("lenet", "resnet20", "resnet56", "resnet110", "resnet18", "resnet50")),
    *(f"recipe={name}" for name in ("vc_paper", "laplace_paper", "imagenet")),
    *("objective=acet", "objective=oe objective.outliers=noise", "objective=oe objective.outliers=photos"),
    "backbone=wrn backbone.depth=10 backbone.widen=1",
    "backbone=timm backbone.name=test_resnet backbone.pretrained=false backbone.size=16",
    "backbone=resnet110 recipe=vc_paper",
    "method=fvvc method.head.class_means=orthogonal method.head.beta=1",
    "recipe.lr=1 recipe.epochs=7 recipe.max_gradient_norm=null dataset.padding=1 dataset.flip=true",
    "dataset.classes=[3,8] dataset.train_size=100 dataset.val_size=0",
    "dataset.test_from=train",
    f"{IMPORTED} backbone.finetune=true",
    FOLDER,
    "dataset=imagenet backbone=resnet20",
]
SPLITS = [
    "seed=0",
    "dataset.classes=[3,8]",
    "dataset.train_size=100 dataset.val_size=30 dataset.test_size=20",
    "dataset=moons dataset.test_from=train",
    IMPORTED,
    FOLDER,
]


def write_inputs():
    """Write the images and the weights that the settings above name into the working directory."""
    rng = np.random.default_rng(0)
    for part, count in (("train", 20), ("val", 2)):
        for name in "ab":
            directory = Path("data", "imagenet", part, name)
            directory.mkdir(parents=True)
            for index in range(count):
                pixels = rng.integers(256, size=(16, 20, 3), dtype=np.uint8)
                Image.fromarray(pixels).save(directory / f"{index}.png")
    shapes = {"1.weight": (4, 64), "1.bias": (4,), "head.weight": (10, 4), "head.bias": (10,)}
    weights = {name: torch.from_numpy(rng.random(shape, dtype=np.float32)) for name, shape in shapes.items()}
    save_file(weights, "weights.safetensors")


def create_context(settings):
    defaults = "paths.store=store paths.data=data download=false trainer.accelerator=cpu trainer.precision=32"
    return RunContext(SweepSpec(f"{defaults} {settings}".split()).run_specs[0])


def read_images(split):
    return torch.cat([*split.iterate_batches(CPU)]).numpy()


def compute_settings_digests(settings):
    context = create_context(settings)
    members = map(context.create_member, range(context.run_spec.config.method.members))
    return {"digests": [member.get_entry_path(context.store).name.partition("-")[0] for member in members]}


def compute_split_indices(settings):
    data = create_context(f"{settings} suite.ood=[] suite.scales=[2] suite.shift_size=7").data
    tuning, calibration = data.get_validation_splits(True)
    splits = {name: getattr(data.task, name) for name in ("train", "val", "test")}
    splits |= {
        "tuning": tuning,
        "calibration": calibration,
        "shifted": data.get_evaluation_splits(None)[-1].original,
    }
    return {name: split.rows for name, split in splits.items()}


def compute_training_batches(settings):
    """The first batch's labels and two of its images, for two epochs on each of two ranks."""
    context, values = create_context(settings), {}
    for epoch, rank in np.ndindex(2, 2):
        strategy = SimpleNamespace(root_device=CPU)
        trainer = SimpleNamespace(current_epoch=epoch, global_rank=rank, world_size=2, strategy=strategy)
        seed = context.create_member(0).seed
        batches = list(ShuffledBatches(context.data.task.train, 8, context.data.augmentation, seed, trainer))
        images = batches[0][0][:2]
        stride = max(images.shape[-1] // 8, 1)
        values[f"{epoch}-{rank}-labels"] = torch.cat([labels for _, labels in batches]).byte().numpy()
        values[f"{epoch}-{rank}-images"] = images[..., ::stride, ::stride].numpy()
    return values


def compute_generated_images(settings):
    context = create_context(settings)
    splits = [
        *context.data.get_evaluation_splits(None)[1:],
        NoiseSplit("tuning noise", context.data.task.shape, 3),
    ]
    outliers = context.data.ood.outliers
    return {split.title: read_images(split)[:3] for split in splits + ([outliers] if outliers else [])}


CASES = [
    *((compute_settings_digests, settings) for settings in NETWORKS),
    *((compute_split_indices, settings) for settings in SPLITS),
    (compute_training_batches, "dataset.padding=2 dataset.flip=true seed=3"),
    (compute_training_batches, "dataset=imagenet backbone=resnet20"),
    (compute_generated_images, "suite.ood=[noise,far_noise,photos] suite.ood_size=5 suite.noise_size=3"),
    (compute_generated_images, "suite.ood=[] objective=oe objective.outliers=noise"),
    (compute_generated_images, f"{FOLDER} suite=shift suite.rotations=[] suite.severities=[2,5]"),
]


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory := tmp_path_factory.mktemp("golden"))
        write_inputs()
    return directory


@pytest.mark.parametrize("index", range(len(CASES)), ids=[settings for _, settings in CASES])
def test_values_equal_those_of_the_first_release(index, input_directory, monkeypatch):
    monkeypatch.chdir(input_directory)
    compute, settings = CASES[index]
    with np.load(GOLDEN_PATH) as golden:
        expected = {key.partition(":")[2]: golden[key] for key in golden if key.startswith(f"{index}:")}
    actual = compute(settings)
    assert expected and actual.keys() == expected.keys()
    for name, values in expected.items():
        if name.startswith("corrupted/"):  # another CPU may round a pixel to the adjacent 8-bit level
            np.testing.assert_allclose(actual[name], values, atol=1.01 / 255, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], values, err_msg=name)
