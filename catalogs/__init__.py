"""Concept catalogs, the starter model and an example archive file."""
