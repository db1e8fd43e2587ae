"""Events, and what is made of them: streams, statistics, status and the audit log."""
