"""Messages as raw columns, in each format."""
