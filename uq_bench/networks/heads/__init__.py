"""Features → predictions, with the loss that trains them."""
