"""Old jobs from other tools' files, and jobs for other tools."""
