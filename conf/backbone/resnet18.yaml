_target_: uq_bench.networks.backbones.resnet.ResNet
blocks: [2, 2, 2, 2]
width: 64
shortcut: conv
stem: null # null: cifar up to 64 pixels, and imagenet above; or cifar_maxpool
