"""The parts of the pytest plugin that need ptxemu. `pytest_ptxemu` imports each only when there is work for it."""
