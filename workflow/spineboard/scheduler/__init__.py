"""The scheduler: which files a run takes, and which of its jobs are worth an allocation.

Snakemake starts jobs and Slurm places them. This package only shares files among those jobs, and it
does not import Snakemake. docs/architecture.md has the picture.

controller   plans a run, and writes its folder. Start here.
plan         cuts each stage's files into packs
submission   says when a pack's job is submitted, and why it is not
sizing       the arithmetic of both: packs that fit a wall time, nodes that would be kept busy
takeover     frees the files of lost nodes, and heeds the jobs of a controller that was killed
advice       what passes between the scheduler and the executor
slurm        the one Slurm client
"""
