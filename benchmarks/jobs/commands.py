"""Command-line jobs, timed without their imports."""

from benchmarks.passes import count_passes
from benchmarks.trial import Answer, Trial
from uq_bench.cli import main
from uq_bench.launch import sweep  # noqa: F401


def run_command(*arguments: object) -> None:
    if status := main([*map(str, arguments)]):
        raise RuntimeError(f"uq-bench {arguments} ended with {status}.")


def run_sweep(trial: Trial, out: str, *settings: str) -> None:
    paths = {
        "paths.data": trial.inputs / "data",
        "paths.store": trial.directory / "store",
        "hydra.run.dir": trial.directory / out,
    }
    run_command(*settings, *(f"{key}={path}" for key, path in paths.items()), "download=false")


def time_rerun(trial: Trial, train: int, test: int) -> Answer:
    sizes = [f"dataset.train_size={train}", f"dataset.test_size={test}", f"dataset.val_size={test // 5}"]
    task = ["dataset=cifar10", "recipe.epochs=1", "suite.ood=[cifar100]", *sizes]
    settings = ["-m", *task, "method=vanilla,temperature,llla,isotropic"]
    run_sweep(trial, "first", *settings)
    with count_passes() as passes, trial.measure_time():
        run_sweep(trial, "second", *settings)
    return {"backbone passes": passes.count}
