"""Lower bounds: the minimum work of each job, in plain torch."""

import torch
from torch.nn import functional as F

from benchmarks.inputs import create_resnet, create_wide_head, load_normalized, to_sequential
from benchmarks.trial import Answer, Trial
from uq_bench.training.hardware import Hardware

BATCH_SIZES = {"cpu": 32, "cuda": 1024}


def time_forward(trial: Trial, passes: int = 1, **counts: int) -> None:
    """Time `passes` forward passes over the images of all splits."""
    model = to_sequential(create_resnet()).eval().to(trial.device)
    batches = load_normalized(trial, "cifar10-test", sum(counts.values()))[0].split(BATCH_SIZES[trial.device])
    with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        model(batches[0].to(trial.device))
        with trial.measure_time():
            for images in batches * passes:
                model(images.to(trial.device))


def time_backward(trial: Trial, train: int) -> None:
    """Time forward and backward passes in float32."""
    model = to_sequential(create_resnet()).eval()
    batches = load_normalized(trial, "cifar10-train", train)[0].split(BATCH_SIZES["cpu"])
    model(batches[0]).sum().backward()
    with trial.measure_time():
        for images in batches:
            model(images).sum().backward()


@torch.no_grad()
def time_head(trial: Trial, images: int) -> None:
    model, features, _ = create_wide_head(trial, images)
    with trial.measure_time():
        for batch in features.split(256):
            model(batch).softmax(-1)


def time_training(trial: Trial, steps: int, batch: int = 128) -> Answer:
    """Time SGD steps on device-resident batches, in uq_bench's default precision."""
    model = to_sequential(create_resnet()).to(trial.device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=1e-4, fused=True)
    images, labels = (
        tensor.to(trial.device) for tensor in load_normalized(trial, "cifar10-train", steps * batch)
    )
    bfloat16 = Hardware(trial.device).training_precision == "bf16-mixed"

    def run_step(batch_slice: slice) -> torch.Tensor:
        with torch.autocast(trial.device, torch.bfloat16, enabled=bfloat16):
            loss = F.cross_entropy(model(images[batch_slice]), labels[batch_slice])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    run_step(slice(batch))
    with trial.measure_time():
        losses = [run_step(slice(start, start + batch)) for start in range(0, len(labels), batch)]
    return {"loss": torch.stack(losses).mean().item()}
