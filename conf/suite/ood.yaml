defaults: [test, _self_]

ood: ["${dataset.ood}", noise, far_noise]
