_target_: uq_bench.training.objectives.objective.Objective
