"""The infer stage: SPINE."""
