"""Experience and its description: spaces, the spec, columns, chunks, windows and their encoding."""
