"""Make, check, verify and clean a campaign."""
