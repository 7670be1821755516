defaults: [test, _self_]

ood: [adversarial, far_adversarial]
scales: [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000]
