"""Pictures and pages of results. Nothing here computes one."""
