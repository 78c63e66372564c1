"""Keeping a GPU busy from Python. It all runs on a CPU as well, where it is tested."""
