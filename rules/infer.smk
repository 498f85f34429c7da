# The infer stage. `exec` lets a scheduler's signal reach the supervisor, not bash.

if wiring.packed("infer"):

    rule infer:
        """Run SPINE on a pack of LArCV files, several at once."""
        input:
            wiring.pack_inputs("infer"),
        output:
            receipt=wiring.receipt("infer-{pack}"),
        log:
            wiring.log("infer-{pack}"),
        conda:
            "../envs/spine-cpu.yaml"
        threads: wiring.pack_threads
        params:
            job=wiring.job,
            run=wiring.run.folder,
            cpus=wiring.pack_cpus,
        shell:
            "exec {params.job} infer"
            " --run {params.run:q}"
            " --pack {wildcards.pack:q}"
            " --cpus {params.cpus}"
            " --receipt {output.receipt:q}"
            " --log {log:q}"

else:

    rule infer:
        """Run SPINE on one LArCV file, setting aside events that keep crashing it."""
        input:
            wiring.file_inputs("infer"),
        output:
            product=wiring.product("infer"),
        log:
            wiring.log("infer/{file}"),
        conda:
            "../envs/spine-cpu.yaml"
        params:
            job=wiring.job,
            run=wiring.run.folder,
        shell:
            "exec {params.job} infer"
            " --run {params.run:q}"
            " --output={output.product:q}"
            " --log {log:q}"


if wiring.packed("infer") and wiring.names_products:

    rule collect:
        """Hand one output of a pack to a rule that asks for it by name."""
        input:
            wiring.file_inputs("infer"),
        output:
            product=wiring.product("infer"),
        log:
            wiring.log("collect/{file}"),
        retries: 0
        localrule: True
        conda:
            wiring.own_environment
        shell:
            "ls {output.product:q} >{log:q}"
