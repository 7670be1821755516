"""Multi-node training. All nodes run the same command: node 0 executes the runs, and the others add ranks.

Node 0 publishes each training in a `TCPStore`, as integers and a store key. Each node reads the configs from
its own command line.
"""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.pytorch.plugins.environments import SLURMEnvironment
from torch.distributed import DistError, TCPStore

from uq_bench.config.run import RunSpec
from uq_bench.core.errors import UserError
from uq_bench.launch.ranks import ERROR_FILE, Node, TrainingTask, run_ranks
from uq_bench.pipeline.context import TrainOnRanks

RENDEZVOUS_TIMEOUT = timedelta(minutes=10)
IDLE_TIMEOUT = timedelta(days=14)
SHUTDOWN_TIMEOUT = timedelta(seconds=10)


def run_on_first_node[T](run_specs: Sequence[RunSpec], function: Callable[[TrainOnRanks], T]) -> T | None:
    """Return `work(train_on_ranks)` on node 0. Other nodes join its trainings until then, and return None."""
    node_count = run_specs[0].config.trainer.num_nodes
    if node_count == 1:
        return function(train_on_local_ranks)
    node = _get_node()
    address, port = node.master_address, node.master_port
    try:
        store = TCPStore(address, port, node_count, node.rank == 0, RENDEZVOUS_TIMEOUT)
    except DistError as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"The rendezvous of {node_count} nodes at {address}:{port} failed: {cause}") from None
    coordinator = Coordinator(store, node, run_specs)
    if node.rank:
        with suppress(DistError):  # node 0 has exited, and reports the cause
            coordinator.join_trainings()
        return None
    try:
        return function(coordinator.train_on_ranks)
    finally:
        coordinator.shut_down()


def train_on_local_ranks(run_spec: RunSpec, member_index: int, directory: Path, process_count: int) -> None:
    (directory / ERROR_FILE).unlink(missing_ok=True)
    node = Node(0, "127.0.0.1", find_free_network_port())
    run_ranks(TrainingTask(run_spec, member_index, directory, process_count), node)


@dataclass
class Coordinator:
    """One node's connection to the sequence of trainings."""

    store: TCPStore
    node: Node
    run_specs: Sequence[RunSpec]
    training_index: int = 0

    def train_on_ranks(
        self, run_spec: RunSpec, member_index: int, directory: Path, process_count: int
    ) -> None:
        (directory / ERROR_FILE).unlink(missing_ok=True)
        port = find_free_network_port()
        message = [self.run_specs.index(run_spec), member_index, directory.name, process_count, port]
        self.store.set(f"training/{self.training_index}", json.dumps(message))
        self._run_training(TrainingTask(run_spec, member_index, directory, process_count), port)

    def shut_down(self) -> None:
        self.store.set(f"training/{self.training_index}", "null")
        ranks = range(1, self.run_specs[0].config.trainer.num_nodes)
        with suppress(DistError):
            self.store.wait([f"exited/{rank}" for rank in ranks], SHUTDOWN_TIMEOUT)

    def join_trainings(self) -> None:
        self.store.set_timeout(IDLE_TIMEOUT)
        while message := json.loads(self.store.get(f"training/{self.training_index}")):
            run_index, member_index, name, process_count, port = message
            run_spec = self.run_specs[run_index]
            directory = Path(run_spec.config.paths.store, "network", Path(name).name)
            if not directory.is_dir():
                self.store.set(f"failed/{self.training_index}", "")
                raise UserError(f"{directory} is missing on this node. All nodes must share paths.store.")
            with suppress(UserError):  # node 0 reports it
                self._run_training(TrainingTask(run_spec, member_index, directory, process_count), port)
        self.store.set(f"exited/{self.node.rank}", "")

    def _run_training(self, task: TrainingTask, port: int) -> None:
        failure_key = f"failed/{self.training_index}"
        self.training_index += 1
        try:
            run_ranks(task, replace(self.node, master_port=port), lambda: self.store.check([failure_key]))
        except BaseException:
            self.store.set(failure_key, "")
            raise


def _get_node() -> Node:
    if "NODE_RANK" not in os.environ and "SLURM_NODEID" in os.environ:
        slurm = SLURMEnvironment()
        return Node(slurm.node_rank(), slurm.main_address, slurm.main_port)
    try:
        return Node(int(os.environ["NODE_RANK"]), os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    except (KeyError, ValueError):
        raise UserError(
            "With trainer.num_nodes above 1, run the same command on each node, with NODE_RANK (0, 1, …), "
            "MASTER_ADDR and MASTER_PORT set, or under srun, or with hydra/launcher=slurm."
        ) from None
