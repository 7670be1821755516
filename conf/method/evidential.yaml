_target_: uq_bench.methods.evidential.Evidential
head:
  _target_: uq_bench.networks.heads.evidential.EvidentialHead
  evidence: exp # or softplus
  loss: digamma # or log, or squared
  kl_weight: null # null: 1 / classes. The paper's value is 1
  warmup: 0.25 # the fraction of the training over which kl_weight rises from 0
  recovery_weight: 0.1 # restores a class that has lost all evidence. The paper's loss has 0
plot: {color: "#662506", marker: s}
