# The convert stage. `exec` lets a scheduler's signal reach the supervisor, not bash.

if wiring.packed("convert"):

    rule convert:
        """Run flow2supera on a pack of flow files, several at once."""
        input:
            wiring.pack_inputs("convert"),
        output:
            receipt=wiring.receipt("convert-{pack}"),
        log:
            wiring.log("convert-{pack}"),
        conda:
            wiring.own_environment
        threads: wiring.pack_threads
        params:
            job=wiring.job,
            run=wiring.run.folder,
            cpus=wiring.pack_cpus,
        shell:
            "exec {params.job} convert"
            " --run {params.run:q}"
            " --pack {wildcards.pack:q}"
            " --cpus {params.cpus}"
            " --receipt {output.receipt:q}"
            " --log {log:q}"

elif "convert" in wiring.stages:

    rule convert:
        """Run flow2supera on one flow file, setting aside events that keep crashing it."""
        input:
            wiring.file_inputs("convert"),
        output:
            product=wiring.product("convert"),
        log:
            wiring.log("convert/{file}"),
        conda:
            wiring.own_environment
        params:
            job=wiring.job,
            run=wiring.run.folder,
        shell:
            "exec {params.job} convert"
            " --run {params.run:q}"
            " --output={output.product:q}"
            " --log {log:q}"
