# Only the test set. The other suites extend this file.
ood: [] # datasets, image directories, or: noise, far_noise, adversarial, far_adversarial, photos
ood_size: ${dataset.test_size} # at most this many images of each dataset or directory; null: all
noise_size: 2000
corruptions: [] # corruption names, or: all
severities: [1, 2, 3, 4, 5]
released: false # true uses the dataset's published corrupted set instead of generated corruptions
rotations: [] # degrees
scales: []
shifted: [] # labelled sets from another origin: datasets, class directories, manifests, NPZ files or hf:<name>
shift_size: null # at most this many test images under each shift; null: all
