"""The SQLite file: its schema, its one owner, and what is read from and written to it."""
