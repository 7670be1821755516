_target_: uq_bench.networks.backbones.resnet.ResNet
blocks: [3, 3, 3]
width: 16
shortcut: pad
