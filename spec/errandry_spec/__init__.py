"""The data that the specification defines, as pydantic models."""
