"""The files through which a run's controller and its jobs talk."""
