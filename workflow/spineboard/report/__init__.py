"""A campaign's report, as one HTML file that needs no network."""
