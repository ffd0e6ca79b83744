"""Classifiers, their scoring, their pictures and their model files. Nothing here knows a store."""
