_target_: uq_bench.networks.backbones.mlp.Mlp
hidden: [256, 128]
