"""The files through which a run's controller and its jobs talk. None is appended to.

folder      the run's settings and lists of files, which go down to the jobs, and their notes
queue       which file is free, taken or settled
heartbeat   what each node is doing
brake       whether a stage has been stopped, because file after file failed alike
record      what the controller has done, for `status`
"""
