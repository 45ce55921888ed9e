"""Compaction and defragmentation."""
