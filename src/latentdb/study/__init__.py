"""Further fits of one CP, which show how far its components can be trusted."""
