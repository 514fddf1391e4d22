"""Help for those who write specs: a spec to start from, and a schema for editors."""
