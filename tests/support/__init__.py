"""What tests and benchmarks share. Standard library and pytest only, so that it also loads on Python 3.9."""
