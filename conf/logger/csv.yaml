# Training curves are written to curves.csv in each run's directory. Nothing is uploaded.
kind: csv
