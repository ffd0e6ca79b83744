"""Catalogs, classifiers, evaluation and model files."""
