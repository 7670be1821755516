# Event files in tensorboard/ of each run's directory. The csv logger's files are written too.
kind: tensorboard
