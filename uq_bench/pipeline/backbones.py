"""The imported backbones that the runs of one sweep share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from huggingface_hub import constants as hub_constants

from uq_bench.config.schema import Backbone
from uq_bench.core.digests import compute_digest
from uq_bench.networks.network import Network


@dataclass
class BackboneCache:
    """Records which backbones have been downloaded, and keeps the last frozen one in memory."""

    _downloaded: set[str] = field(default_factory=set)
    _frozen: dict[str, Network] = field(default_factory=dict)

    @contextmanager
    def download_once(self, backbone: Backbone) -> Iterator[None]:
        """Put the Hugging Face Hub client in offline mode, unless this is the first build of `backbone`."""
        key, was_offline = compute_digest(backbone.call_spec, backbone.weights), hub_constants.HF_HUB_OFFLINE
        hub_constants.HF_HUB_OFFLINE = was_offline or key in self._downloaded
        try:
            yield
        finally:
            hub_constants.HF_HUB_OFFLINE = was_offline
        self._downloaded.add(key)

    def get_frozen_network(self, identity: object, create_network: Callable[[], Network]) -> Network:
        """Return the result of `create_network`, which is reused until `identity` changes."""
        if (key := compute_digest(identity)) not in self._frozen:
            self._frozen.clear()
            self._frozen[key] = create_network()
        return self._frozen[key]
