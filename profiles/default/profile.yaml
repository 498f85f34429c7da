# Snakemake applies this profile by itself, on top of any other.
# Raise the cores with --cores.
cores: 4
# One failed file does not stop the others.
keep-going: true
# Each file has a lease, which passes on by itself, so a killed run leaves nothing to unlock.
nolock: true
# Products are never incomplete. This is for rules of your own.
rerun-incomplete: true
scheduler: greedy
