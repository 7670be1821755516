"""OOD scores: one value for each image, from the features and logits of the first network."""
