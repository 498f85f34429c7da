# Take every input through the campaign's stages. The campaign is `config.yaml` in this folder.

from snakemake.utils import min_version

min_version("9.27")

from spineboard.smk.rule_inputs import Wiring

wiring = Wiring(workflow, config)


include: "rules/campaign.smk"
include: "rules/stages.smk"
include: "rules/products.smk"
include: "rules/report.smk"


# Finish every file.
rule all:
    default_target: True
    input:
        wiring.targets,
        rules.attach_report.input,
