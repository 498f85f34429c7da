"""Read the job graph of a dry run through Snakemake's API.

    graph = plan(folder, "--profile", "nersc")
    assert counts(graph) == {"convert": 1, ...}

Snakemake takes over the signals, logging and working folder of its process, so it gets its own.
"""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path


def plan(folder, *args):
    """Return the jobs that would run, each with its rule, files, conda file and whom it needs."""
    done = subprocess.run(
        [sys.executable, "-P", __file__, *map(str, args)],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def counts(graph):
    return Counter(job["rule"] for job in graph)


def _describe(dag, job):
    conda = job.conda_env_spec
    return {
        "rule": job.rule.name,
        "wildcards": job.wildcards_dict,
        "output": list(map(str, job.output)),
        "conda": conda and str(conda.file.get_path_or_uri(secret_free=True)),
        "needs": sorted(
            "-".join([other.rule.name, *other.wildcards_dict.values()])
            for other in dag.dependencies[job]
        ),
    }


def _main():
    from snakemake import api, cli
    from snakemake.settings import types

    _, args = cli.parse_args(None)
    with api.SnakemakeApi(types.OutputSettings(dryrun=True)) as snakemake:
        workflow = snakemake.workflow(
            types.ResourceSettings(cores=1, overwrite_resources=args.set_resources),
            types.ConfigSettings(config=cli.parse_config(args.config)),
            snakefile=Path("Snakefile"),
        )
        settings = types.DAGSettings(targets=args.targets, forceall=args.forceall)
        workflow.dag(settings).execute_workflow(executor="dryrun")
        dag = workflow._workflow.dag
        jobs = [_describe(dag, job) for job in dag.needrun_jobs(exclude_finished=False)]
    print(json.dumps(jobs))


if __name__ == "__main__":
    _main()
