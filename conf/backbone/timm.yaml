_target_: uq_bench.networks.backbones.timm_model.Timm
name: resnet18.a1_in1k
pretrained: true # evaluated without training on ImageNet, and fine-tuned on any other dataset
size: null # null: the pretrained input size
