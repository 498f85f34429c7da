# The jobs of `spineboard quarantine retry --profile NAME`, which starts this file by itself.
# The rules have the names of the stages, so a profile gives them the same resources.

from snakemake_executor_plugin_spineboard import released_profiles
from spineboard.quarantine.jobs import RetryWiring
from spineboard.workflow.wiring import Wiring, bad_nodes

wiring = RetryWiring(config["run"])
released_profiles.take_over()


rule all:
    """Retry every pack of one stage."""
    input:
        wiring.receipts,


rule convert:
    """Run flow2supera on the chosen rows of a pack of files."""
    output:
        receipt=wiring.receipt("convert-{pack}"),
    log:
        wiring.log("convert-{pack}"),
    conda:
        Wiring.own_environment
    resources:
        bad_nodes=lambda _: bad_nodes(wiring.run),
    params:
        job=wiring.job,
        cpus=Wiring.pack_cpus,
    shell:
        "exec {params.job} {wildcards.pack:q} {params.cpus} >{log:q} 2>&1"


use rule convert as infer with:
    output:
        receipt=wiring.receipt("infer-{pack}"),
    log:
        wiring.log("infer-{pack}"),
    conda:
        "../envs/spine-cpu.yaml"
