"""Readers of the files that the stages read and write, needing neither ROOT nor SPINE.

Start at events.py, which reads any file of events through flow.py, larcv.py or spine_hdf5/.
"""
