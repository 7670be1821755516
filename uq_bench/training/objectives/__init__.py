"""Training objectives, which are independent of the method."""
