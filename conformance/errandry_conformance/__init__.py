"""The conformance kit: checks any executor against the specification."""
