"""Take photos in, and fill in the feature sets that they lack."""
