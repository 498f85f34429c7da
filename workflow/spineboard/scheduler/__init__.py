"""Which files a run takes, and which jobs are worth submitting for them."""
