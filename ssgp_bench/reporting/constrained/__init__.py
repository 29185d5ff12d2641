"""The output of `ssgp-bench constrain`."""
