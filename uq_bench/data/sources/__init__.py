"""Dataset readers, one module per dataset or file format."""
