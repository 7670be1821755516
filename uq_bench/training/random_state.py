"""A random state for each network, so that its draws depend on no other network and no global seed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


class RandomState:
    """States of the default generators of the CPU and of `device`, which dropout draws from."""

    def __init__(self, device: torch.device) -> None:
        self._cpu_state = torch.get_rng_state()
        self._cuda_generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else None
        self._cuda_state = self._cuda_generator and self._cuda_generator.clone_state()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Swap these states into the default generators. A CUDA graph captured inside keeps its own."""
        with ExitStack() as stack:
            if (generator := self._cuda_generator) and self._cuda_state:
                stack.callback(generator.graphsafe_set_state, generator.graphsafe_get_state())
                generator.graphsafe_set_state(self._cuda_state)
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.set_rng_state(self._cpu_state)
            yield
            self._cuda_state = generator and generator.graphsafe_get_state()  # a failed capture replaces it
            self._cpu_state = torch.get_rng_state()
