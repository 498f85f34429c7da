"""The bridge to Snakemake, and the only package that imports it."""
