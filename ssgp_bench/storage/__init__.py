"""Versioned file formats, their migrations, and content hashes."""
