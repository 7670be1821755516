_target_: uq_bench.networks.backbones.resnet.ResNet
blocks: [3, 4, 6, 3]
width: 64
shortcut: conv
stem: null # null: cifar up to 64 pixels, and imagenet above; or cifar_maxpool
