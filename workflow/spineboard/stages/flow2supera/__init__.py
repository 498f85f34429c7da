"""The convert stage: the only modules that know flow2supera and hadd."""
