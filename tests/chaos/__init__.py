"""The fault campaign: random operations under random faults on lab hosts. See docs/chaos.md."""
