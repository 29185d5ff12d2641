"""From a finished fit to what is stored and shown."""
