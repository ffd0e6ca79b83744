"""Masks and annotations, read into one form."""
