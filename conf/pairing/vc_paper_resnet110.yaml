# @package recipe
warmup: 0.03125 # 5 of 160 epochs, from a tenth of the learning rate
