"""Adapters for vLLM. Each is imported on first use, so that neither needs what the other does."""
