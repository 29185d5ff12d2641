"""The output of `ssgp-bench fit`."""
