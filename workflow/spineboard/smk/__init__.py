"""The bridge to Snakemake, and the only package that imports it.

rule_inputs   answers the rule files' questions. The Snakefile starts here.
run           ties a `Controller` to Snakemake's workflow, from planning to the run's end
executor      submits and follows Slurm jobs, as the scheduler advises
internals     all that we use of Snakemake's, and of its Slurm executor's, that is not public
"""
