"""From a checked spec to its derivatives, their explanation, and the text of its kernels."""
