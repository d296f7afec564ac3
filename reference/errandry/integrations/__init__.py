"""Optional extras: agent frameworks, telemetry and Temporal. Nothing here is imported by `import errandry`."""
