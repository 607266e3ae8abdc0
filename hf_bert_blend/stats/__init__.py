"""Statistics on arrays: calibration, intervals, routing, novelty, shares and topics."""
