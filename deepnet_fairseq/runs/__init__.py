"""One resumable run from raw text to a score. A recipe describes one, and a comparison many."""
