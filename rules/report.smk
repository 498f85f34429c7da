# The campaign's page inside `snakemake --report`.

from spineboard.report.attachment import fresh_page


rule attach_report:
    """Give `snakemake --report` the page of `spineboard report`, made afresh. It runs no job."""
    input:
        fresh_page(wiring.campaign),
