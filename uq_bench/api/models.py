"""Copies and validates a user's model, and finds its head if a method or an OOD score needs one."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from uq_bench.api.settings import MethodSettings, Postprocessing
from uq_bench.core.errors import UserError
from uq_bench.networks.model_checks import validate_outputs
from uq_bench.networks.user_model import (
    NO_HEAD,
    MissingHeadError,
    copy_frozen_model,
    find_head,
    get_device,
    get_label_names,
    list_weight_layers,
)


@dataclass(frozen=True)
class PreparedModel:
    model: nn.Module
    head_name: str
    logit_count: int | None
    """None if `fit` has neither inputs nor a head to read it from."""
    has_eval_dropout: bool | None


def prepare_model(
    model: nn.Module,
    examples: Tensor | None,
    methods: Sequence[MethodSettings],
    postprocessing: Postprocessing,
) -> PreparedModel:
    """Copy `model`, validate the copy on `examples` if there are any, and select its head."""
    model = copy_frozen_model(model, examples)
    logits, has_eval_dropout = None, None
    if examples is not None:
        examples = examples.to(get_device(model))
        logits, has_eval_dropout = validate_outputs(model, examples)
    head_name = _select_head(model, examples, logits, methods, postprocessing)
    logit_count = None if logits is None else logits.shape[1]
    if head_name != NO_HEAD:
        logit_count = model.get_submodule(head_name).out_features  # type: ignore[assignment]
    return PreparedModel(model, head_name, logit_count, has_eval_dropout)


def count_classes(models: Sequence[PreparedModel], classes: Sequence[str] | None) -> int:
    """Return the number of classes, on which `models` and `classes` must agree.

    Without inputs, it comes from `classes` or the last layer, and every prediction validates it.
    """

    def count_logits(prepared: PreparedModel) -> int:
        if prepared.logit_count is not None:
            return prepared.logit_count
        output_sizes = [len(layer.weight) for layer in list_weight_layers(prepared.model)]
        if classes is not None and (len(classes) in output_sizes or not output_sizes):
            return len(classes)
        if not output_sizes:
            raise UserError("The number of classes is unknown. Pass val= or classes= to fit.")
        return output_sizes[-1]

    counts = {max(count_logits(prepared), 2) for prepared in models}
    if len(counts) > 1 or len({get_device(prepared.model) for prepared in models}) > 1:
        raise UserError(
            f"The models must have the same device and class count. Their class counts are {sorted(counts)}."
        )
    [count] = counts
    if classes is not None and len(classes) != count:
        raise UserError(f"classes has {len(classes)} names, but the model has {count} classes.")
    return count


def get_default_classes(models: Sequence[PreparedModel], class_count: int) -> Sequence[str | int]:
    """Return the class names that the first model declares, or else the indices of the logits."""
    names = get_label_names(models[0].model)
    return names if names and len(names) == class_count else range(class_count)


def _select_head(
    model: nn.Module,
    examples: Tensor | None,
    logits: Tensor | None,
    methods: Sequence[MethodSettings],
    postprocessing: Postprocessing,
) -> str:
    scores = postprocessing.get_score_classes()
    is_logits_only = all(vars(method.predictor_class).get("logits_only") for method in methods)
    if is_logits_only and not (scores or postprocessing.calibrator):
        return NO_HEAD
    try:
        return find_head(model, examples)
    except MissingHeadError as error:
        # A log-softmax discards the magnitude of the logits, which the scores without features measure.
        is_normalized = logits is not None and bool((logits.logsumexp(1).abs() < 1e-5).all())
        dependents = [method.name for method in methods if method.predictor_class.needs_linear_head]
        dependents += [name for name, score in scores.items() if score.needs_linear_head or is_normalized]
        if dependents:
            raise UserError(
                f"A linear head is required by {', '.join(dependents)}. {error} "
                "vanilla, temperature, ensemble and mc_dropout need only logits."
            ) from None
        return NO_HEAD
