"""One node of a job: it takes files from the queue, and gives each to a supervisor."""
