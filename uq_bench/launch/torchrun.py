"""`torch.distributed.run` that exits with its parent and leaves the reporting of failed ranks to it.

The arguments are the parent's process ID, followed by those of torchrun.
"""

import logging
import os
import sys

from uq_bench.core.imports import preload_module
from uq_bench.launch.processes import PARENT_PID_VARIABLE, exit_with_parent

if __name__ == "__main__":
    exit_with_parent(int(sys.argv[1]))
    os.environ[PARENT_PID_VARIABLE] = str(os.getpid())
    logging.disable()
    torchrun = preload_module("torch.distributed.run")
    from torch.distributed import DistError
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    try:
        torchrun.run(torchrun.parse_args(sys.argv[2:]))
    except ChildFailedError:
        sys.exit(1)
    except DistError as error:
        sys.exit(str(error).splitlines()[0])
