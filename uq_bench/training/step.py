"""One training step, as a pure function of tensors on the network's device."""

from collections.abc import Callable, Iterator
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim import Optimizer

from uq_bench.data.loaders import ShuffledBatches
from uq_bench.data.splits import to_images
from uq_bench.networks.heads.head import compute_log_mean
from uq_bench.training.objectives.objective import (
    NetworkOutput,
    Objective,
    TrainingContext,
    compute_cross_entropy,
)
from uq_bench.training.recipe import Recipe

AUTOCAST_DTYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
TRAINING_CURVES = ("loss", "train_nll", "train_error")


class TrainingStep:
    """Gathers a batch, augments it, computes the loss and updates the weights.

    `start_epoch` fills the tables on the host. A call reads its row through a counter on the device, and
    never reads a value back. It splits the row into `recipe.accumulate_grad_batches` batches, and averages
    their gradients.

    Args:
        context: Holds the network, which must be on its device.
        batches: The training images, their order and their augmentation.
        precision: `32-true`, `bf16-mixed` or `16-mixed`.
        resident_pixels: All of `batches.split` on the device. Without them, `load_pixels` precedes each call.
    """

    def __init__(
        self,
        context: TrainingContext,
        objective: Objective,
        recipe: Recipe,
        batches: ShuffledBatches,
        precision: str,
        resident_pixels: Tensor | None = None,
    ) -> None:
        self.context, self.objective, self.recipe, self.batches = context, objective, recipe, batches
        self.network, self.device = context.network, context.network.device
        self.autocast_dtype = AUTOCAST_DTYPES.get(precision)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=precision == "16-mixed")
        self.augment = batches.augmentation.apply
        self.generator = _get_default_generator(self.device)
        objective.setup(context)

        self.optimizer = recipe.create_network_optimizer(self.network)
        if self.scaler.is_enabled():
            _allocate_momentum(self.optimizer)
        groups, total_count = self.optimizer.param_groups, recipe.count_steps(len(batches))
        rates = recipe.compute_lr_factors(total_count)[:, None] * torch.tensor(
            [group["lr"] for group in groups]
        )
        progress = torch.arange(total_count)[:, None] / total_count
        self._schedule = torch.cat([progress, rates.float()], dim=1).split(len(batches))

        self.resident_pixels, self.pixel_buffer = resident_pixels, torch.empty(0)
        self._pixel_stream: Iterator[Tensor] = iter(())
        with self.device:
            self.labels = torch.tensor(batches.split.labels)
            self.batch_table = torch.zeros(len(batches), batches.local_batch_size, 4, dtype=torch.long)
            self.schedule_table = torch.zeros(len(batches), 1 + len(groups))
            self.schedule_row = torch.zeros(1 + len(groups))
            self.step_index = torch.zeros(1, dtype=torch.long)
            self.curve_sums = torch.zeros(len(TRAINING_CURVES))
        context.progress = self.schedule_row[0]
        self.bind_learning_rates()

    def bind_learning_rates(self) -> None:
        """Make the optimiser read its rates from `schedule_row`. Loading its state undoes that."""
        for group, rate in zip(self.optimizer.param_groups, self.schedule_row[1:], strict=True):
            group["lr"] = rate

    def count_epoch_steps(self, epoch: int) -> int:
        """Return `len(batches)`, or less for the epoch in which `recipe.max_steps` is reached."""
        return len(self._schedule[epoch])

    def start_epoch(self, epoch: int) -> None:
        indices, crops, pixel_stream = self.batches.draw_epoch(epoch)
        self.batch_table.copy_(torch.cat([indices[..., None], crops], dim=-1))
        self.schedule_table[: self.count_epoch_steps(epoch)] = self._schedule[epoch]
        self._pixel_stream = pixel_stream
        self.step_index.zero_()
        self.curve_sums.zero_()

    def load_pixels(self) -> None:
        """Copy the next batch to the device, unless all images are there."""
        if self.resident_pixels is None:
            pixels = next(self._pixel_stream)
            if not self.pixel_buffer.numel():
                self.pixel_buffer = torch.empty_like(pixels, device=self.device)
            if is_cuda := self.device.type == "cuda":
                pixels = pixels.pin_memory()
                torch.cuda.current_stream().synchronize()  # or every queued step holds a pinned batch
            self.pixel_buffer.copy_(pixels, non_blocking=is_cuda)

    def __call__(
        self, backward: Callable[[Tensor], object] = Tensor.backward, optimizer: Optimizer | None = None
    ) -> None:
        """Run one step. Lightning's `backward` and wrapped `optimizer` serve DDP and callbacks."""
        batch = self.batch_table.index_select(0, self.step_index)[0]
        self.schedule_row.copy_(self.schedule_table.index_select(0, self.step_index)[0])
        pixels = self.pixel_buffer if self.resident_pixels is None else self.resident_pixels[batch[:, 0]]
        targets = F.one_hot(self.labels[batch[:, 0]], self.network.class_count).float()

        self.optimizer.zero_grad(set_to_none=True)
        count = self.recipe.accumulate_grad_batches
        loss_scale = self.network.loss_scale / count
        for index in range(count):
            part = slice(index * len(batch) // count, (index + 1) * len(batch) // count)
            images = to_images(self.augment(pixels[part], batch[part, 1:]))
            loss, curve_values = self.compute_loss(images, targets[part])
            # DDP reduces the gradients only in Lightning's `backward`, and once for each step is enough.
            run_backward = backward if index == count - 1 else Tensor.backward
            run_backward(self.scaler.scale(loss if loss_scale == 1 else loss_scale * loss))
            self.curve_sums.add_(curve_values, alpha=1 / count)
        optimizer = optimizer or self.optimizer
        self._clip_gradients(optimizer)
        self.scaler.step(optimizer)
        self.scaler.update()
        self.step_index += 1

    def compute_loss(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss, and the batch's value of each of `TRAINING_CURVES`."""
        with self.create_autocast():
            images, targets = self.objective.transform_batch(images, targets, self.generator)
            # One pass for all images, or BatchNorm would separate the unlabelled ones in training only.
            features = self.network.extract_features(images)
        return self.compute_head_loss(features, targets)

    def compute_head_loss(self, features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The part of `compute_loss` after the backbone, in float32."""
        head, features = self.network.head, self.network.dropout(features.float())
        labelled = features[: len(targets)] if len(features) > len(targets) else features
        logits = head.compute_training_logits(labelled)
        unlabelled_logits = logits[:0] if labelled is features else head(features[len(targets) :])
        output, has_members = NetworkOutput(labelled, logits, unlabelled_logits), logits.ndim == 3
        loss = self.objective.compute_loss(output, targets[:, None] if has_members else targets, self.context)
        if (regularizer := head.compute_regularizer(labelled, targets, self.context)) is not None:
            loss = loss + regularizer
        with torch.no_grad():
            log_probs = compute_log_mean(output.log_probs, dim=1) if has_members else output.log_probs
            error = (log_probs.argmax(-1) != targets.argmax(-1)).float().mean()
            curve_values = torch.stack([loss, compute_cross_entropy(log_probs, targets), error])
        return loss, curve_values

    def get_stateful_objects(self) -> list[object]:
        """Return the objects whose code a step runs."""
        objectives = [self.objective, *getattr(self.objective, "objectives", ())]
        states, groups = list(self.optimizer.state.values()), self.optimizer.param_groups
        return [*self.network.modules(), *objectives, SimpleNamespace(states=states, groups=groups)]

    def create_autocast(self) -> torch.autocast:
        enabled = self.autocast_dtype is not None
        return torch.autocast(self.device.type, self.autocast_dtype, enabled, cache_enabled=False)

    def _clip_gradients(self, optimizer: Optimizer) -> None:
        max_norm, max_value = self.recipe.max_gradient_norm, self.recipe.max_gradient_value
        if max_norm or max_value:
            self.scaler.unscale_(optimizer)
        if max_norm:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), max_norm, foreach=True)
        if max_value:
            torch.nn.utils.clip_grad_value_(self.network.parameters(), max_value, foreach=True)


def _allocate_momentum(optimizer: Optimizer) -> None:
    """Fused SGD leaves its momentum uninitialised if the scaler skips the first step."""
    for group in optimizer.param_groups:
        if isinstance(optimizer, torch.optim.SGD) and group["momentum"]:
            for parameter in group["params"]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def _get_default_generator(device: torch.device) -> torch.Generator | None:
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index]
    return torch.default_generator if device.type == "cpu" else None
