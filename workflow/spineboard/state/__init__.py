"""What is stored about one file at one stage, and what follows from it.

The records: `journal` (each step of the work), `summary` (what the steps add up to), `product`
(the summary again, inside the output) and `lease` (who may write them). `upgrade` opens old ones.

To see why a file is stale, start at `stage_status`.
"""
