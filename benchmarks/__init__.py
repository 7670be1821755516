"""Speed benchmarks against peer libraries. See docs/performance.md."""
