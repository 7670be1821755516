_target_: uq_bench.networks.backbones.wide_resnet.WideResNet
depth: 28
widen: 10
