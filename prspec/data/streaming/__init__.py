"""Files larger than memory: parsed once in blocks, and kept for the run in a binary spill."""
