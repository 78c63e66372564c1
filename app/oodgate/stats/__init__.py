"""The statistics: NumPy alone, and no input or output."""
