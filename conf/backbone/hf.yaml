_target_: uq_bench.networks.backbones.transformers_model.Transformers
name: microsoft/resnet-50 # a repository of the Hugging Face Hub, or a directory that save_pretrained wrote
revision: null # a branch, tag or commit; null: main
pretrained: true # evaluated without training on ImageNet, and fine-tuned on any other dataset
