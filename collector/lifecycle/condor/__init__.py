"""HTCondor's job event logs: classic text, XML and JSON."""
