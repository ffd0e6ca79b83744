"""The store: schema, parts, manifests, views and upkeep."""
