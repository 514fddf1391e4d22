"""The intermediate form: indexed statements whose bodies are SymPy scalars."""
