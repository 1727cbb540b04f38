"""The benchmarks that `make bench` runs. See docs/performance.md."""
