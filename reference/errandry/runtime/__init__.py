"""asyncio around the core: load what a command names, apply it, commit, then perform the effects."""
