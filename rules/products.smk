# For a product that is asked for by name, on the command line or by a rule of the user's.
#
# Snakemake deletes the output of a rule that fails, and fails a rule whose input is newer than
# its output, as it may be by another file system's clock. So `confirm` does the failing, and
# `collect` takes its log, which unlike an output can be left with an old date.


rule confirm:
    """Fail unless the pack's receipt lists the file, so that no stale product is handed on."""
    input:
        wiring.by_name.confirm_inputs,
    log:
        wiring.by_name.confirmation("{key}"),
    retries: 0
    localrule: True
    conda:
        wiring.own_environment
    params:
        complaint=wiring.by_name.complaint,
    shell:
        "grep -qxF {wildcards.key:q} {input:q} /dev/null"
        " && touch -t 200001010000 {log:q}"
        " || ! printf '%s\\n' {params.complaint:q} | tee {log:q} >&2"


checkpoint confirm_all:
    """Fail unless every file has finished a stage, for a rule that takes `wiring.products()`."""
    input:
        wiring.in_bulk.jobs,
    output:
        receipt=wiring.in_bulk.receipt("{stage}"),
    log:
        wiring.log("confirm.{stage}"),
    retries: 0
    localrule: True
    conda:
        wiring.own_environment
    params:
        job=wiring.job,
        run=wiring.run.folder,
    shell:
        "exec {params.job} confirm.{wildcards.stage:q} --run {params.run:q}"


wiring.in_bulk.checkpoint = checkpoints.confirm_all


rule collect:
    """Name a product. With no command to run, Snakemake does not clear its output first."""
    input:
        wiring.by_name.collect_inputs,
    output:
        product=wiring.by_name.pattern,
    retries: 0
