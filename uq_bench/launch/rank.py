"""The program of one rank. Its argument is the path of a `TrainingTask` in JSON."""

import logging
import os
import sys
import time
from pathlib import Path

from pydantic import TypeAdapter

from uq_bench.core.errors import UserError
from uq_bench.core.files import write_atomically
from uq_bench.launch.processes import PARENT_PID_VARIABLE, exit_with_parent
from uq_bench.launch.ranks import ABORT_FILE, ERROR_FILE, TrainingTask
from uq_bench.pipeline.train import train_as_rank


def main() -> None:
    exit_with_parent(int(os.environ[PARENT_PID_VARIABLE]))
    task_path = Path(sys.argv[1])
    task = TypeAdapter(TrainingTask).validate_json(task_path.read_bytes())
    if os.environ["RANK"] == "0":
        logging.getLogger("uq_bench").addHandler(logging.StreamHandler())
        logging.getLogger("uq_bench").setLevel(logging.INFO)
    try:
        train_as_rank(task.run_spec, task.member_index, task.directory)
    except (UserError, OSError) as error:
        with write_atomically(task.directory / ERROR_FILE) as path:
            path.write_text(str(error), encoding="utf-8")
        task_path.with_name(ABORT_FILE).touch()
        os._exit(1)  # a normal exit would wait for the other ranks
    except RuntimeError:
        # If another rank's exit caused the error, this rank is terminated before it prints a traceback.
        time.sleep(1)
        raise
