"""What carries a run: the executor protocol, the context that an agent is given, and executors."""
