"""Find photo files, decode them and read their annotations."""
