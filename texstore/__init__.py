"""A searchable store of region features."""
