# Take every input through flow2supera and SPINE. The campaign is `config.yaml` in this folder.

from snakemake.utils import min_version

min_version("9.27")

from spineboard.campaign.wiring import Wiring

wiring = Wiring(workflow, config)


include: "rules/report.smk"


rule all:
    default_target: True
    """Finish every file."""
    input:
        wiring.targets,
        rules.attach_report.input,


include: "rules/campaign.smk"
include: "rules/convert.smk"
include: "rules/infer.smk"


onsuccess:
    wiring.summarise()


onerror:
    wiring.summarise()
