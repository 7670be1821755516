"""Images → features. A backbone is any `nn.Module` built from the images' `shape`."""
