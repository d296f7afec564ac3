"""What a run can call: the orchestrator's tools, the host's, and the rules on who gets which."""
