"""Working with checkpoint files."""
