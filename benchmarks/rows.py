"""The performance targets and their jobs. Each peer uses the fastest batch size that was tried."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchmarks.workers import Side

LAPLACE, TORCH_UNCERTAINTY = "laplace-torch", "torch-uncertainty"
CIFAR = ("weights", "cifar10-train", "cifar10-test")
METHOD_TOLERANCES = {"NLL": 0.03, "AUROC": 0.01, "shifted accuracy": 0.02}
SHARED_SCORES = (
    *("ash", "energy", "fdbd", "gaussian_density", "gen", "knn", "mahalanobis", "max_logit", "nci"),
    *("nnguide", "normalized_mahalanobis", "react", "relative_mahalanobis", "scale", "vim"),
)
"""The OOD scores that pytorch-ood has too."""
SHARED_VARIANTS = {
    "batch_ensemble": 4,
    "packed_ensemble": 0,
    **dict.fromkeys(["mimo", "snapshot_ensemble", "swag", "sghmc", "evidential", "mc_dropout"], 1),
    **dict.fromkeys(["label_smoothing", "focal", "mixup"], 1),
    "regmixup": 2,
}
"""The methods and objectives that torch-uncertainty trains too, with the floor's passes per image.

0 means no floor: a packed ensemble has other convolutions."""


@dataclass(frozen=True)
class Row:
    title: str
    sizes: Mapping[str, int]
    """The job arguments that `--scale` multiplies."""
    ours: Side
    peers: Sequence[Side] = ()
    floor: Side | None = None
    speedup: float = 0
    """The minimum ratio of the peer's time to ours."""
    tolerances: Mapping[str, float] = field(default_factory=dict)
    """For each output, the maximum absolute difference from a peer's."""
    limits: Mapping[str, float] = field(default_factory=dict)
    """Upper bounds on "ours / floor", "extra GB" or one of our outputs."""
    inputs: Sequence[str] = CIFAR
    device: str = "cpu"
    peer_once: bool = False
    default_speedup: float = 0
    """The minimum ratio for the first peer alone, where the second is the same library tuned."""


def create_laplace_sides(job: str, batch: int | None = None, **options: Any) -> dict[str, Any]:
    peer_options = {} if batch is None else {"batch": batch}
    peer = Side(f"laplace_peer.time_{job}", options | peer_options, LAPLACE)
    return {"ours": Side(f"laplace_ours.time_{job}", options), "peers": [peer]}


def create_all_layer_row(title: str, structure: str) -> Row:
    sides = create_laplace_sides("all_layer_fit", 32, structure=structure)
    floor = Side("bare.time_backward")
    return Row(title, {"train": 1000}, **sides, floor=floor, speedup=2, tolerances={"log det": 1e-3})


def create_training_row(title: str, tuned: bool, speedup: float, **options: Any) -> Row:
    peer = Side("training_peer.time_training", {"tuned": tuned}, TORCH_UNCERTAINTY)
    ours, floor = Side("training_ours.time_training"), Side("bare.time_training")
    return Row(
        title, {"steps": 50}, ours, [peer], floor, speedup, {"loss": 0.15}, inputs=CIFAR[1:], **options
    )


def create_variant_row(variant: str, pass_count: int) -> Row:
    """A low learning rate keeps the losses comparable where the initial weights differ."""
    options = {"variant": variant, "lr": 0.01}
    return Row(
        f"Training with {variant}, against the peer out of the box and then tuned",
        {"steps": 20},
        Side("training_ours.time_training", options),
        [
            Side("training_peer.time_training", options | {"tuned": tuned}, TORCH_UNCERTAINTY)
            for tuned in (False, True)
        ],
        Side("bare.time_training", {"batch": 128 * pass_count}) if pass_count else None,
        speedup=1,
        tolerances={"loss": 0.15, "convolution weights": 0},
        inputs=CIFAR[1:],
        default_speedup=2,
    )


def create_gpu_training_row(title: str, backbone: str, run_count: int, speedup: float, *settings: str) -> Row:
    ours = Side("processes.time_cifar_sweep", {"settings": [f"backbone={backbone}", *settings]})
    peer = Side("training_peer.time_runs", {"backbone": backbone, "run_count": run_count}, TORCH_UNCERTAINTY)
    return Row(title, {"epochs": 160}, ours, [peer], None, speedup, inputs=[CIFAR[1]], device="cuda")


def create_corruption_row(title: str, source: str, images: int, speedup: float) -> Row:
    options = {"source": source}
    peers = [
        Side("corruptions.time_torch_uncertainty", options, TORCH_UNCERTAINTY),
        Side("corruptions.time_imagecorruptions", options, "imagecorruptions"),
    ]
    ours = Side("corruptions.time_ours", options)
    tolerances = {"mean change": 1 / 255, "mean change by chance": 0.05}  # the peer rounds pixels down
    return Row(title, {"images": images}, ours, peers, None, speedup, tolerances, inputs=[source])


def create_scores_row(title: str, shares_features: bool, speedup: float) -> Row:
    options = {"batch": 64, "shares_features": shares_features}
    return Row(
        title,
        {"train": 1000, "val": 400, "test": 800, "ood": 800, "shifted": 800},
        Side("scores_ours.time_postprocessing"),
        [Side("scores_peer.time_postprocessing", options, TORCH_UNCERTAINTY)],
        Side("bare.time_forward"),
        speedup,
        tolerances={"AUROC": 0.01, "NLL after temperature": 0.01},
        limits={"backbone passes an image": 1.01},
        inputs=[*CIFAR, "cifar100-test"],
    )


def create_startup_row(title: str, mistyped: bool) -> Row:
    options = {"mistyped": mistyped}
    ours, floor = Side("startup.time_ours", options), Side("startup.time_python", options)
    peer = Side("startup.time_peer", options, TORCH_UNCERTAINTY)
    return Row(title, {}, ours, [peer], floor, 10, {"exit status": 0}, inputs=[])


ROWS = {
    "llla": Row(
        "Last-layer Laplace: fit, tune on validation, predict",
        {"train": 2000, "val": 400, "test": 2000},
        **create_laplace_sides("last_layer", 64),
        floor=Side("bare.time_forward"),
        speedup=12,
        tolerances={"confidence": 0.02},
    ),
    "llla-marglik": Row(
        "The same, with the marginal likelihood's prior",
        {"train": 10_000, "test": 10_000},
        **create_laplace_sides("last_layer", 64),
        floor=Side("bare.time_forward"),
        speedup=2,
        tolerances={"confidence": 0.02},
    ),
    "head-fit": Row(
        "Head of 512 × 1000: exact Kronecker fit; the peer's time is scaled up from one batch",
        {"images": 5000},
        **create_laplace_sides("head_fit", 512),
        floor=Side("bare.time_head"),
        speedup=250,
        tolerances={"log det": 0.01},
    ),
    "head-predict": Row(
        "Head of 512 × 1000: probit prediction, against the peer's time for one image",
        {"images": 50_000},
        **create_laplace_sides("head_predict"),
        floor=Side("bare.time_head"),
        speedup=20,
        tolerances={"log probs": 1e-4},
        limits={"extra GB": 1},
        peer_once=True,
    ),
    "kfla-fit": create_all_layer_row("All-layer Kronecker fit", "kron"),
    "dla-fit": create_all_layer_row("All-layer diagonal fit", "diag"),
    "kfla-predict": Row(
        "All-layer prediction with 10 sampled networks",
        {"test": 1000},
        **create_laplace_sides("all_layer_predict", 128, passes=10, prior=3e3),
        floor=Side("bare.time_forward", {"passes": 10}),
        speedup=1.5,
        tolerances={"mean confidence": 0.02},
    ),
    "four-methods": Row(
        "Vanilla, temperature, Laplace and last-layer dropout on test, OOD and shifted sets",
        {"train": 400, "val": 400, "test": 800, "ood": 800, "shifted": 800},
        Side("methods_ours.time_four_methods"),
        [Side("methods_peer.time_four_methods", {"batch": 64}, TORCH_UNCERTAINTY)],
        Side("bare.time_forward"),
        speedup=10,
        tolerances=METHOD_TOLERANCES,
        limits={"backbone passes an image": 1.01},
        inputs=[*CIFAR, "cifar100-test"],
    ),
    "train": create_training_row("Training, both out of the box", tuned=False, speedup=2),
    "train-tuned": create_training_row("Training, the peer tuned", True, 1, limits={"ours / floor": 1.05}),
    **{f"train-{name}": create_variant_row(name, count) for name, count in SHARED_VARIANTS.items()},
    "scores": create_scores_row("Every calibrator and OOD score on test, OOD and shifted sets", False, 10),
    "scores-tuned": create_scores_row("The same, the peers given features that are extracted once", True, 1),
    "frozen": Row(
        "Frozen DINOv2: five methods × three seeds, against one linear probe of 10 epochs",
        {"train": 1500, "test": 500},
        Side("frozen.time_sweep"),
        [Side("frozen.time_linear_probe", {"epochs": 10}, "torchvision")],
        Side("frozen.time_forward"),
        speedup=1,
        limits={"ours / floor": 1.3, "backbone passes an image": 1},
        inputs=[*CIFAR[1:], "dinov2"],
        peer_once=True,
    ),
    "corrupt-32": create_corruption_row("15 corruptions × 5 severities at 32 px", "cifar10-test", 64, 8),
    "corrupt-224": create_corruption_row("15 corruptions × 5 severities at 224 px", "photos", 8, 2),
    "help": create_startup_row("--help", mistyped=False),
    "typo": create_startup_row("A mistyped option name", mistyped=True),
    "rerun": Row(
        "A finished sweep of four methods, run again",
        {"train": 500, "test": 500},
        Side("commands.time_rerun"),
        limits={"backbone passes": 0},
        inputs=[],
    ),
    "gpu-resnet20": create_gpu_training_row("One ResNet-20 on CIFAR-10", "resnet20", 1, 5),
    "gpu-grid": create_gpu_training_row(
        "vanilla, fvvc and lvvc over five seeds",
        "resnet20",
        15,
        10,
        "method=vanilla,fvvc,lvvc",
        "seed=0,1,2,3,4",
    ),
    "gpu-resnet18": create_gpu_training_row("One ResNet-18 on CIFAR-10", "resnet18", 1, 2),
    "gpu-methods": Row(
        "The four post-hoc methods on test, OOD and shifted sets, with start-up",
        {"train": 10_000, "val": 2000, "test": 8000, "ood": 10_000, "shifted": 8000},
        Side("processes.time_job", {"job": "methods_ours.time_four_methods"}),
        [
            Side(
                "processes.time_job",
                {"job": "methods_peer.time_four_methods", "batch": 512},
                TORCH_UNCERTAINTY,
            )
        ],
        speedup=10,
        tolerances=METHOD_TOLERANCES,
        inputs=[*CIFAR, "cifar100-test"],
        device="cuda",
    ),
    "gpu-streaming": Row(
        "One epoch of ResNet-34 on streamed JPEGs",
        {"images": 200_000},
        Side("processes.time_streaming"),
        [Side("processes.time_image_folder", environment="torchvision")],
        speedup=1.5,
        inputs=["photos"],
        device="cuda",
    ),
}
UNMEASURED_NOTE = (
    "Time to 91% on CIFAR-10: not measured here, as it takes over half an hour on a CPU\n"
    "  uq-bench dataset=cifar10 recipe=fast suite=test"
)
