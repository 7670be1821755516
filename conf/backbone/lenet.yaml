_target_: uq_bench.networks.backbones.lenet.LeNet
hidden: 1024
