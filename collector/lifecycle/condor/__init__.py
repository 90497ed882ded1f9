"""Reading HTCondor's job event logs, in the classic text, XML and JSON formats."""
