"""Files of any length: cut into pieces, and spilled to disk."""
