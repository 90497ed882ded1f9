"""The code that runs on each node: the agent, its samplers and its outbox."""
