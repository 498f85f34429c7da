"""The shim: it runs inside SPINE's own Python and container, and carries out the plans.

It needs Python 3.8 and what SPINE brings, and imports nothing else from spineboard.
`boot/spineboard_hook.py` loads it into whatever command the user starts SPINE with.
"""
