# The campaign's page inside `snakemake --report`.

from spineboard.report.attachment import write_page


rule attach_report:
    """Give `snakemake --report` the page of `spineboard report`, made afresh. It runs no job."""
    input:
        wiring.page(write_page),
