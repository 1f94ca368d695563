"""The networks and the losses: everything in the paper's section on the method."""
