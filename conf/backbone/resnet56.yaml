_target_: uq_bench.networks.backbones.resnet.ResNet
blocks: [9, 9, 9]
width: 16
shortcut: pad
