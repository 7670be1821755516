import os

from joblib.externals.loky.process_executor import TerminatedWorkerError

from uq_bench.config.sweep import SweepSpec
from uq_bench.core.errors import UserError
from uq_bench.launch.launcher import Job, Launcher
from uq_bench.pipeline.context import SweepContext

NODE_ARGUMENTS = ("-m", "hydra/launcher=node", "hydra.launcher.n_jobs=2", "trainer.accelerator=cpu")
CRASH_SOURCE = """
import os
from uq_bench.methods.vanilla import Vanilla

class Crash(Vanilla):
    def fit(self, train, val):
        os._exit(9)
"""


def test_concurrent_processes_train_shared_network_once(cli):
    processes = [cli.start_process("recipe.epochs=60") for _ in range(4)]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * 4, outputs
    assert sum(output.count("Training Mlp") for output in outputs) == 1
    assert len({path.read_text() for path in cli.directory.glob("out*/results.csv")}) == 1


def test_networks_train_first_and_worker_crash_fails_only_its_run(cli):
    (cli.directory / "crash.py").write_text(CRASH_SOURCE)
    (cli.directory / "conf" / "method").mkdir(parents=True)
    (cli.directory / "conf" / "method" / "crash.yaml").write_text("_target_: crash.Crash")
    arguments = ("--config-dir", "conf", "method=crash,ensemble", "method.members=2")
    process = cli.start_process(*NODE_ARGUMENTS, *arguments, PYTHONPATH=os.fspath(cli.directory))
    output = process.communicate()[0]
    crash, ensemble = cli.read_runs()
    assert process.returncode == 1 and "process died" in crash.error, output
    assert output.count("Training Mlp") == 2
    assert [cost.reused for cost in ensemble.costs if cost.stage == "network"] == [True, True]


def test_only_unfinished_jobs_are_restarted_after_a_worker_dies(cli, monkeypatch):
    class WorkerDeath(BaseException):
        pass

    def run_job(job, context):
        started_seeds.append(job.run_spec.run_id.seed)
        if job.run_spec.run_id.seed == 1:
            raise UserError("invalid input")
        if job.run_spec.run_id.seed == 2:
            raise WorkerDeath

    def run_in_process(parallel, calls):
        try:
            return [function(*arguments, **keywords) for function, arguments, keywords in calls]
        except WorkerDeath:
            raise TerminatedWorkerError("exit code 9") from None

    started_seeds = []
    monkeypatch.setattr(Job, "run_in_context", run_job)
    sweep_spec = SweepSpec(cli.build_arguments(*NODE_ARGUMENTS[1:], "seed=0,1,2,3"), multirun=True)
    monkeypatch.setattr("joblib.Parallel.__call__", run_in_process)

    causes = Launcher(sweep_spec).run_jobs(
        [Job(str(run_spec.run_id), run_spec, run_spec.directory) for run_spec in sweep_spec.run_specs],
        SweepContext(),
    )

    assert causes == [None, "invalid input", "Its process died or never started: exit code 9", None]
    assert started_seeds == [0, 1, 2, 2, 3]
