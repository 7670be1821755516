"""The timed jobs. Each takes a `Trial` and its sizes, times its work, and returns outputs to compare."""
