from pathlib import Path

import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf

from uq_bench.networks.heads.linear import LinearHead
from uq_bench.networks.network import Network

CONFIG_ROOT = Path(__file__).parents[2] / "conf"


@pytest.fixture(scope="session")
def build_network():
    """A factory of networks in eval mode, from the backbone config and the method config's head."""

    def build_network(backbone, shape=(3, 32, 32), class_count=10, method=None, **options):
        module = instantiate(OmegaConf.load(CONFIG_ROOT / f"backbone/{backbone}.yaml"), shape, **options)
        head = LinearHead
        if method:
            head = instantiate(OmegaConf.load(CONFIG_ROOT / f"method/{method}.yaml").head, _partial_=True)
        return Network(shape, module, lambda feature_count: head(feature_count, class_count)).eval()

    return build_network


@pytest.fixture(scope="session")
def build_head():
    def build_head(method, feature_count=6, class_count=3, **options):
        return instantiate(
            OmegaConf.load(CONFIG_ROOT / f"method/{method}.yaml").head, feature_count, class_count, **options
        )

    return build_head


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)
