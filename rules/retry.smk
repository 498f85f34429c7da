# The run of `spineboard quarantine retry --profile NAME`, which starts this file by itself.

from spineboard.smk.rule_inputs import RetryRules

wiring = RetryRules(workflow, config["run"])


rule all:
    """Retry every pack of one stage."""
    input:
        wiring.every_job,


include: "stages.smk"
