"""An image classifier or encoder from Hugging Face transformers, with its image processor's settings."""

from typing import Any

import torch
from torch import Tensor

from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.data.sources.preprocessing import ImagePreprocessor, Shape
from uq_bench.networks.backbones.library_classifier import LibraryClassifier
from uq_bench.networks.backbones.transformers_repository import (
    ModelDescription,
    create_config,
    load_pretrained_model,
    read_repository,
    use_transformers,
)
from uq_bench.networks.user_model import get_label_names


class Transformers(LibraryClassifier):
    """A transformers model without its classifier.

    The features are the input of the classifier that transformers defines for the architecture, whether or
    not the repository has its weights. If it defines none, they are the model's `pooler_output`.

    Args:
        name: A repository of the Hub, or a directory that `save_pretrained` wrote.
        revision: A branch, tag or commit of the repository.
        description: A `ModelDescription`, which replaces the repository's JSON files.
    """

    def __init__(
        self,
        shape: Shape,
        *,
        name: str,
        revision: str | None,
        pretrained: bool,
        description: dict[str, Any] | None = None,
    ) -> None:
        with use_transformers(name) as transformers:
            spec = ModelDescription(**description) if description else read_repository(name, revision)[0]
            config = create_config(name, spec.config)
            has_head = type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
            model_class = transformers.AutoModelForImageClassification if has_head else transformers.AutoModel
            config.num_labels = config.num_labels or 2  # with 0, there would be no layer to remove
            if pretrained:
                model, missing_keys = load_pretrained_model(model_class, name, revision, config)
            else:
                model, missing_keys = model_class.from_config(config, trust_remote_code=False), set()
            super().__init__(shape, name, model, spec.size, (spec.mean, spec.std))
            self.output_name = "logits" if has_head else "pooler_output"
            self.class_names = get_label_names(model)
            if has_head and f"{self.remove_head()}.weight" in missing_keys:
                self.original_head_state = None
            self._freeze_unused_parameters()
        if missing_keys := missing_keys & {
            key for key, value in model.named_parameters() if value.requires_grad
        }:
            raise UserError(
                f"backbone.name={name} has no weights for {format_truncated_list(sorted(missing_keys))}, "
                f"which the features of {type(model).__name__} depend on. Choose another repository."
            )

    @staticmethod
    def create_preprocessor(*, name: str, revision: str | None, **_: object) -> ImagePreprocessor:  # type: ignore[override]
        return read_repository(name, revision)[1]

    @staticmethod
    def resolve_options(*, name: str, revision: str | None, **_: object) -> dict[str, Any]:  # type: ignore[override]
        return {"description": read_repository(name, revision)[0].model_dump(mode="json")}

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=self.convert_images(images))
        if self.output_name not in output:
            raise UserError(f"backbone.name={self.name} has neither a classifier nor a pooled output.")
        return output[self.output_name].flatten(1)

    @torch.enable_grad()
    def _freeze_unused_parameters(self) -> None:
        """Freeze the parameters outside the autograd graph, such as a mask token, which DDP rejects."""
        pending, visited = [self.eval()(torch.zeros(1, 3, *self.size)).grad_fn], set()
        while pending:
            if (node := pending.pop()) is not None and node not in visited:
                visited.add(node)
                pending += [parent for parent, _ in node.next_functions]
        used_parameters = {node.variable for node in visited if hasattr(node, "variable")}
        for parameter in self.parameters():
            parameter.requires_grad_(parameter in used_parameters)
