"""The demo campaign and its stand-ins for flow2supera, LArCV and the network."""
