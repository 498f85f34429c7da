"""The infer stage: SPINE.

stage        the `Stage`: gives the orders, and joins the parts
fork_server  the supervisor's end of the talk with the shim
shim         runs inside SPINE's own Python, and carries out the orders
witness      runs known good events again, and compares their results
probe        serves `check`, with shim/describe.py
reproduce    serves `quarantine export`, and `reduce` serves `quarantine reduce`
"""
