"""`image_folder.py DIRECTORY DEVICE WORKER_COUNT`: one tuned epoch of ResNet-34 with torchvision's loader."""

import sys

import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import datasets, models
from torchvision.transforms import v2


def train_epoch(directory: str, device: str, worker_count: int) -> None:
    torch.backends.cudnn.benchmark, is_cuda = True, device == "cuda"
    transform = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    dataset = datasets.ImageFolder(directory, transform)
    loader = DataLoader(
        dataset,
        min(256, len(dataset)),
        shuffle=True,
        num_workers=worker_count,
        pin_memory=is_cuda,
        drop_last=True,
        multiprocessing_context="fork",
    )
    model = models.resnet34(num_classes=len(dataset.classes)).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=1e-4, fused=True)
    for pixels, labels in loader:
        images = pixels.to(device, non_blocking=True).to(memory_format=torch.channels_last) / 255
        with torch.autocast(device, torch.bfloat16):
            loss = F.cross_entropy(model(images), labels.to(device, non_blocking=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.save(model.state_dict(), "resnet34.pt")


if __name__ == "__main__":
    train_epoch(sys.argv[1], sys.argv[2], int(sys.argv[3]))
