"""Each module adds its commands with `register(commands)`, and imports what is heavy only when one runs."""
