_target_: uq_bench.networks.backbones.resnet.ResNet
blocks: [18, 18, 18]
width: 16
shortcut: pad
stem: null # null: cifar up to 64 pixels, and imagenet above; or cifar_maxpool
