"""The benchmark behind tests/bench/run. Its method is in docs/performance.md."""
