# The jobs that run beside the controller.


rule adopt:
    """Read the files that were touched or were there before, and repair their records."""
    output:
        receipt=wiring.receipt("adopt"),
    log:
        wiring.log("adopt"),
    retries: 0
    localrule: True
    conda:
        wiring.own_environment
    params:
        job=wiring.job,
        run=wiring.run.folder,
    shell:
        "exec {params.job} adopt --run {params.run:q}"


rule close:
    """Fail the run if a file was not finished, since a pack does not fail for one file."""
    input:
        wiring.every_job,
    output:
        receipt=wiring.receipt("close"),
    log:
        wiring.log("close"),
    retries: 0
    localrule: True
    conda:
        wiring.own_environment
    params:
        job=wiring.job,
        run=wiring.run.folder,
    shell:
        "exec {params.job} close --run {params.run:q}"
