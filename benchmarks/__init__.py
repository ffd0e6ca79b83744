"""Benchmarks: each module measures one topic and yields rows of one table."""
