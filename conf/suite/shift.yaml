defaults: [test, _self_]

corruptions: all
rotations: [15, 30, 45, 60, 75, 90, 105, 120, 135, 150, 165, 180]
