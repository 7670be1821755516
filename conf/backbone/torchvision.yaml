_target_: uq_bench.networks.backbones.torchvision_model.Torchvision
name: resnet18 # or with its weights, as in resnet50.IMAGENET1K_V1
pretrained: true # evaluated without training on ImageNet, and fine-tuned on any other dataset
