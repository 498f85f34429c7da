# A rule for each stage, named after it. Its output is a receipt and never a product, because
# Snakemake deletes a job's outputs. `exec` lets a scheduler's signal reach the supervisor.

for stage in wiring.stages:

    rule:
        """Take a pack of files through one stage, setting aside events that keep crashing it."""
        name:
            stage
        input:
            wiring.pack_inputs(stage),
        output:
            receipt=wiring.pack_receipt(stage),
        log:
            wiring.pack_log(stage),
        priority: wiring.pack_priority(stage)
        conda:
            wiring.environment(stage)
        threads: wiring.pack_threads(stage)
        params:
            job=wiring.job,
            stage=stage,
            run=wiring.run.folder,
            cpus=wiring.pack_cpus,
        shell:
            "exec {params.job} {params.stage:q}-{wildcards.pack:q}"
            " --run {params.run:q}"
            " --cpus {params.cpus}"
