"""Parses the search space of `uq-bench search` from Hydra's sweep syntax, without importing torch."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep

from uq_bench.config.arguments import parse_override
from uq_bench.config.composer import Composer
from uq_bench.config.run import RunSpec
from uq_bench.config.sweep import SweepSpec
from uq_bench.core.errors import UserError

METRIC_DIRECTIONS = {
    **{f"val/{name}": "minimize" for name in ("nll", "brier", "ece", "smooth_ece", "aurc", "augrc")},
    **{f"val/{name}": "maximize" for name in ("accuracy", "balanced_accuracy")},
}
UNSEARCHABLE_SECTIONS = ("hydra", "paths", "suite", "logger", "store", "scores", "conformal", "abstain")
"""They do not affect the probabilities of the validation images."""

Parameters = Mapping[str, Any]
"""The value of each searched key: a number, or a choice in Hydra's syntax."""


def get_metric_direction(metric: str) -> str:
    if metric not in METRIC_DIRECTIONS:
        raise UserError(
            f"--metric {metric} is not a validation metric. A search never optimises a test, OOD or shift "
            f"metric, as that would bias the reported results. Choose from: {', '.join(METRIC_DIRECTIONS)}."
        )
    return METRIC_DIRECTIONS[metric]


class SearchSpace:
    """The arguments with several values. A swept `seed` is not searched: each trial runs every seed."""

    def __init__(self, arguments: Sequence[str], config_dir: Path | None = None) -> None:
        self.config_dir, self._composer = config_dir, Composer(config_dir)
        self._overrides: dict[str, Override] = {}
        self._fixed_arguments = []
        for argument in arguments:
            override = parse_override(self._composer.parser, argument, multirun=True)
            if override.is_sweep_override() and override.key_or_group != "seed":
                _check_searched_override(override)
                self._overrides[argument.partition("=")[0]] = override
            else:
                self._fixed_arguments.append(argument)
        if not self._overrides:
            raise UserError("No setting has several values. Add one, as in 'recipe.lr=interval(0.01,0.3)'.")

    def sample_parameters(self, trial: Any) -> Parameters:
        """Draw each parameter from the Optuna `trial`."""
        for key, override in self._overrides.items():
            sweep, is_log = override.value(), "log" in getattr(override.value(), "tags", ())
            if isinstance(sweep, IntervalSweep):
                is_integer = isinstance(sweep.start, int) and isinstance(sweep.end, int)
                suggest = trial.suggest_int if is_integer else trial.suggest_float
                suggest(key, sweep.start, sweep.end, log=is_log)
            elif isinstance(sweep, RangeSweep) and isinstance(integers := sweep.range(), range):
                trial.suggest_int(key, min(integers), max(integers), step=abs(integers.step), log=is_log)
            else:
                trial.suggest_categorical(key, _list_boundary_values(override))
        return trial.params

    def iterate_boundaries(self) -> Iterator[Parameters]:
        """Yield every choice and every end of an interval once, with the other keys at their first value."""
        values = {key: _list_boundary_values(override) for key, override in self._overrides.items()}
        first = {key: options[0] for key, options in values.items()}
        yield first
        yield from (first | {key: value} for key, options in values.items() for value in options[1:])

    def create_sweep(self, parameters: Parameters) -> SweepSpec:
        """Return the sweep over the searched config groups, with the other keys set to `parameters`.

        As in any sweep, a key then applies only to the options that have it.
        """
        lines = [
            str(override.input_line) if self._is_group(key) else f"{key}={parameters[key]}"
            for key, override in self._overrides.items()
        ]
        return SweepSpec([*self._fixed_arguments, *lines], True, self.config_dir)

    def create_runs(self, parameters: Parameters) -> list[RunSpec]:
        """Return the runs of one trial, one for each seed."""
        choices = {f"{key.lstrip('+')}={value}" for key, value in parameters.items() if self._is_group(key)}
        runs = [run for run in self.create_sweep(parameters).run_specs if choices <= set(run.overrides)]
        if len({run.run_id.seed for run in runs}) < len(runs):
            raise UserError(
                "The experiment sweeps settings other than seed, so a trial would average different runs. "
                "Give each of them a value, or several, on the command line."
            )
        return runs

    def _is_group(self, key: str) -> bool:
        return self._composer.is_group(key.lstrip("+"))


def format_command(runs: Sequence[RunSpec]) -> str:
    """Return the command for `runs`, which differ only in their seed."""
    if len(runs) == 1:
        return runs[0].command
    words = [word for word in shlex.split(runs[0].command) if not word.startswith("seed=")]
    return shlex.join([*words, "-m", "seed=" + ",".join(str(run.run_id.seed) for run in runs)])


def _list_boundary_values(override: Override) -> list[Any]:
    sweep = override.value()
    if isinstance(sweep, IntervalSweep):
        return [sweep.start, sweep.end]
    if isinstance(sweep, RangeSweep) and isinstance(integers := sweep.range(), range):
        return [*integers[:1], *integers[-1:]]
    return list(override.sweep_string_iterator())


def _check_searched_override(override: Override) -> None:
    line, sweep = override.input_line, override.value()
    if override.key_or_group.replace("/", ".").partition(".")[0] in UNSEARCHABLE_SECTIONS:
        raise UserError(f"{line} cannot be searched, as it has no effect on the validation metrics.")
    values = _list_boundary_values(override)
    if not values or (isinstance(sweep, IntervalSweep) and values[0] > values[1]):
        raise UserError(f"{line} is empty. Give the lower bound first.")
    if "log" in getattr(sweep, "tags", ()) and (
        isinstance(values[0], str) or min(values) <= 0 or getattr(sweep, "step", 1) != 1
    ):
        raise UserError(f"{line}: tag(log, ...) needs an interval above 0, or an integer range with step 1.")
